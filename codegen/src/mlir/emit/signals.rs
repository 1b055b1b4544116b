//! The operations by which warps and the copy engine hand tiles over: mbarriers, TMA and clusters.

use nestrel_dsl::ir::*;

use super::tiles::{SHARED, WORD};
use super::{Emitter, Ssa, emit, list, op};

const IN_CLUSTER: &str = "!llvm.ptr<7>";

impl Emitter<'_> {
    pub(super) fn hand_over(&mut self, op: TileOp, values: &[Ssa], reads: &[Ssa], writes: &[Ssa]) {
        match op {
            TileOp::InitSignal { arrivals } => {
                let arrivals = self.integer(arrivals.into(), WORD);
                emit!(self, "nvvm.mbarrier.init {}, {arrivals} : {SHARED}, i32", writes[0]);
            }
            TileOp::Arrive { bytes: 0 } if values.is_empty() => {
                emit!(self, "nvvm.mbarrier.arrive {} : {SHARED}", writes[0])
            }
            TileOp::Arrive { bytes } => {
                let bytes =
                    values.first().copied().unwrap_or_else(|| self.integer(bytes.into(), WORD));
                emit!(
                    self,
                    "nvvm.mbarrier.arrive.expect_tx {}, {bytes} : {SHARED}, i32",
                    writes[0]
                );
            }
            TileOp::ArriveAfterCopies => {
                emit!(
                    self,
                    "nvvm.cp.async.mbarrier.arrive {} {{noinc = true}} : {SHARED}",
                    writes[0]
                )
            }
            TileOp::ArriveInPair => {
                let arrive = |rank| {
                    format!(
                        "mapa.shared::cluster.u32 at, $0, {rank}; mbarrier.arrive.shared::cluster.b64 _, [at];"
                    )
                };
                let signal = op!(self, "llvm.ptrtoint {} : {SHARED} to i32", writes[0]);
                self.assembly(
                    &format!(".reg .b32 at; {} {}", arrive(0), arrive(1)),
                    &[(signal, "i32")],
                );
            }
            TileOp::AwaitSignal => {
                self.line("scf.while : () -> () {");
                self.region(|this| {
                    let (operands, yes) =
                        (list([reads[0], values[0]]), this.constant(Scalar::TRUE));
                    let ended =
                        op!(this, "nvvm.mbarrier.try_wait {operands} : {SHARED}, i32 -> i1");
                    let again = op!(this, "arith.xori {ended}, {yes} : i1");
                    emit!(this, "scf.condition({again})");
                });
                emit!(self, "}} do {{ scf.yield }}");
            }
            TileOp::MeetPair => {
                emit!(self, "nvvm.fence.mbarrier.init");
                emit!(self, "nvvm.cluster.arrive.relaxed {{aligned}}");
                emit!(self, "nvvm.cluster.wait {{aligned}}");
            }
            TileOp::CopyBox { map } => self.copy_box(map, values, writes, ""),
            TileOp::CopyBoxToPair { map, by } => {
                let (rank, by) = (
                    op!(self, "nvvm.read.ptx.sreg.cluster.ctarank : i32"),
                    self.integer(by.into(), WORD),
                );
                let (fetches, both) = (
                    op!(self, "arith.cmpi eq, {rank}, {by} : i32"),
                    self.constant(Scalar::int(Type::U16, 3)),
                );
                self.line(&format!("scf.if {fetches} {{"));
                self.region(|this| {
                    this.copy_box(map, values, writes, &format!(" multicast_mask = {both}"))
                });
                emit!(self, "}}");
            }
            TileOp::StoreBox { map } => self.store_box(map, values, reads[0]),
            TileOp::AwaitStores { pending } => {
                emit!(self, "nvvm.cp.async.bulk.wait_group {pending} {{read}}");
                self.meet_warp();
            }
            TileOp::PrefetchMap { map } => {
                self.assembly("prefetch.tensormap [$0];", &[(self.maps[map as usize], "!llvm.ptr")])
            }
            _ => unreachable!("{op:?} hands nothing over"),
        }
    }

    fn copy_box(&mut self, map: u32, corner: &[Ssa], writes: &[Ssa], more: &str) {
        // A block's own addresses hold in its cluster too. A copy to `shared::cta` would need PTX 8.6.
        let address = op!(self, "llvm.ptrtoint {} : {SHARED} to i64", writes[0]);
        let tile = op!(self, "llvm.inttoptr {address} : i64 to {IN_CLUSTER}");
        let (operands, corner) = (list([tile, self.maps[map as usize], writes[1]]), list(corner));
        let copy = "nvvm.cp.async.bulk.tensor.shared.cluster.global";
        emit!(self, "{copy} {operands}, box[{corner}]{more} : {IN_CLUSTER}, !llvm.ptr");
    }

    /// One lane does it, but with no branch, across which LLVM would not join conversions in pairs.
    fn store_box(&mut self, map: u32, corner: &[Ssa], tile: Ssa) {
        self.publish();
        self.meet_warp();
        let tile = op!(self, "llvm.ptrtoint {tile} : {SHARED} to i32");
        let code = format!(
            ".reg .pred first; elect.sync _|first, -1; \
             @first cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group [$0, {{{}}}], [$1]; \
             cp.async.bulk.commit_group;",
            corner.len(),
            list((0..corner.len()).map(|at| format!("${}", at + 2))),
        );
        let words = [&tile].into_iter().chain(corner).map(|&word| (word, "i32"));
        self.assembly(
            &code,
            &Vec::from_iter([(self.maps[map as usize], "!llvm.ptr")].into_iter().chain(words)),
        );
    }

    /// PTX that the NVVM dialect has no form of, on words and pointers.
    fn assembly(&mut self, code: &str, operands: &[(Ssa, &str)]) {
        let kinds: String =
            operands.iter().map(|it| if it.1 == "i32" { "r," } else { "l," }).collect();
        let (names, types) =
            (list(operands.iter().map(|it| it.0)), list(operands.iter().map(|it| it.1)));
        emit!(
            self,
            "llvm.inline_asm has_side_effects \"{{ {code} }}\", \"{kinds}~{{memory}}\" {names} : ({types}) -> ()"
        );
    }
}
