//! Operations on whole tiles, in the NVVM dialect.

use nestrel_dsl::ir::*;

use super::integers::Width;
use super::{Computed, Emitter, Held, Ssa, emit, list, op};
use crate::analysis::layout::{element_at, offset};

pub const SHARED: &str = "!llvm.ptr<3>";
pub const WORD: Width = Width::Bits(32);

fn layout(by_columns: bool) -> &'static str {
    if by_columns { "col" } else { "row" }
}

fn factor_name(ty: Type) -> String {
    match ty {
        Type::F32 => "tf32".into(),
        Type::I8 => "s8".into(),
        _ => ty.to_string(),
    }
}

impl Emitter<'_> {
    pub(super) fn tile(&mut self, tile: &TileStmt) {
        let values: Vec<_> = tile.values.iter().map(|&value| self.value(value)).collect();
        let reads: Vec<_> = tile.reads.iter().map(|access| self.pointer(access)).collect();
        let writes: Vec<_> = tile.writes.iter().map(|access| self.pointer(access)).collect();
        let element = tile.reads.first().map_or(Type::U8, |access| self.program[access.array].ty);
        match tile.op {
            TileOp::StartCopy { length } => {
                let width = self.integer(element.bytes() as i128, WORD);
                let valid = op!(self, "arith.muli {}, {width} : i32", values[0]);
                let bytes = length as usize * element.bytes();
                let cache = if bytes == 16 { "cg" } else { "ca" };
                let operands =
                    format!("{}, {}, {bytes}, cache = {cache}, {valid}", writes[0], reads[0]);
                emit!(self, "nvvm.cp.async.shared.global {operands} : {SHARED}, !llvm.ptr<1>, i32");
            }
            TileOp::CommitCopies => emit!(self, "nvvm.cp.async.commit.group"),
            TileOp::AwaitCopies { pending } => emit!(self, "nvvm.cp.async.wait.group {pending}"),
            TileOp::Publish => self.publish(),
            TileOp::LoadMatrices { transposed } => {
                let form = format!(
                    "num = 4 : i32, layout = #nvvm.mma_layout<{}>, \
                     shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>, \
                     eltType = #nvvm.ld_st_matrix_elt_type<b16>",
                    layout(transposed)
                );
                let ty = self.record_type(&tile.results);
                let loaded =
                    op!(self, "nvvm.ldmatrix {} {{{form}}} : ({SHARED}) -> {ty}", reads[0]);
                self.unpack(loaded, &tile.results);
            }
            TileOp::WarpMultiply { factors } => self.warp_multiply(factors, &values, &tile.results),
            TileOp::BeginMultiplies => emit!(self, "nvvm.wgmma.fence.aligned"),
            TileOp::GroupMultiply { transposed } => self.group_multiply(tile, transposed, &values),
            TileOp::HeldMultiply { transposed } => {
                let right = self.descriptor(&tile.reads[0], transposed);
                self.held_multiply(element, &values, (right, transposed), &tile.results)
            }
            TileOp::CommitMultiplies => emit!(self, "nvvm.wgmma.commit.group.sync.aligned"),
            TileOp::AwaitMultiplies { pending } => {
                emit!(self, "nvvm.wgmma.wait.group.sync.aligned {pending}");
                // LLVM can neither move a use of the sum to before the wait, nor join its two
                // registers, which would put copies among the multiplies. `ptxas` drops the move.
                for (&result, value) in tile.results.iter().zip(values) {
                    let (ty, kind) =
                        (self.type_name(result.ty), if result.ty.is_float() { 'f' } else { 'r' });
                    let held = op!(
                        self,
                        "llvm.inline_asm has_side_effects \"mov.b32 $0, $1;\", \"={kind},{kind}\" {value} : ({ty}) -> {ty}"
                    );
                    self.vars.insert(result, Held::Machine(held));
                }
            }
            TileOp::SetRegisters { count, more } => {
                let way = if more { "increase" } else { "decrease" };
                emit!(self, "nvvm.setmaxregister {way} {count}")
            }
            TileOp::MeetWarp => self.meet_warp(),
            TileOp::Elect => {
                let is_chosen = op!(self, "nvvm.elect.sync -> i1");
                self.vars.insert(tile.results[0], Held::Machine(is_chosen));
            }
            TileOp::LetNextStart => emit!(self, "nvvm.griddepcontrol launch_dependents"),
            TileOp::AwaitEarlier | TileOp::AwaitAnyEarlier => {
                emit!(self, "nvvm.griddepcontrol wait")
            }
            _ => self.hand_over(tile.op, &values, &reads, &writes),
        }
    }

    pub(super) fn meet_warp(&mut self) {
        let all = self.integer(-1, WORD);
        emit!(self, "nvvm.bar.warp.sync {all} : i32")
    }

    pub(super) fn publish(&mut self) {
        let kind = "kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>";
        emit!(self, "nvvm.fence.proxy {{{kind}}}");
    }

    fn group_multiply(&mut self, tile: &TileStmt, transposed: [bool; 2], values: &[Ssa]) {
        let [left, right] = [0, 1].map(|side| self.descriptor(&tile.reads[side], transposed[side]));
        let types = [0, 1].map(|side| self.program[tile.reads[side].array].ty);
        let ([a, b], ty) = (types.map(factor_name), self.record_type(&tile.results));
        let mut sums = op!(self, "llvm.mlir.poison : {ty}");
        for (at, value) in values.iter().enumerate() {
            sums = op!(self, "llvm.insertvalue {value}, {sums}[{at}] : {ty}");
        }
        let form = format!(
            "#nvvm.shape<m = 64, n = {}, k = {}>, D [<{}>, <{}>], A [<{a}>, <one>, <{}>], B [<{b}>, <one>, <{}>]",
            2 * tile.results.len(),
            32 / types[0].bytes(),
            if types[0].is_float() { "f32" } else { "s32" },
            if values.is_empty() { "zero" } else { "one" },
            layout(transposed[0]),
            layout(!transposed[1]),
        );
        let sums = op!(self, "nvvm.wgmma.mma_async {left}, {right}, {sums}, {form} : {ty} -> {ty}");
        self.unpack(sums, &tile.results);
    }

    /// An alias, since the type stands on a line for each of its fields.
    fn record_type(&mut self, fields: &[Var]) -> String {
        let ty = list(fields.iter().map(|var| self.type_name(var.ty)));
        let number = self.records.iter().position(|known| *known == ty).unwrap_or_else(|| {
            self.records.push(ty);
            self.records.len() - 1
        });
        format!("!record{number}")
    }

    fn unpack(&mut self, record: Ssa, fields: &[Var]) {
        let ty = self.record_type(fields);
        for (at, &var) in fields.iter().enumerate() {
            let field = op!(self, "llvm.extractvalue {record}[{at}] : {ty}");
            self.vars.insert(var, Held::Machine(field));
        }
    }

    fn warp_multiply(&mut self, factors: Type, values: &[Ssa], results: &[Var]) {
        let ty = self.record_type(results);
        if factors == Type::F64 {
            let (callee, types) = ("\"llvm.nvvm.mma.m16n8k8.row.col.f64\"", list(["f64"; 10]));
            let sums =
                op!(self, "llvm.call_intrinsic {callee}({}) : ({types}) -> {ty}", list(values));
            return self.unpack(sums, results);
        }
        let (name, depth) = (factor_name(factors), 32 / factors.bytes());
        let (part, sum) = (
            if factors == Type::F16 { "vector<2xf16>" } else { "i32" },
            self.type_name(results[0].ty),
        );
        let convert = |&value: &Ssa| match factors {
            Type::F16 => op!(self, "llvm.bitcast {value} : i32 to {part}"),
            Type::F32 => {
                op!(self, "nvvm.convert.float.to.tf32 {value} {{rnd = #nvvm.fp_rnd_mode<rna>}}")
            }
            _ => value,
        };
        let overflow = if factors.is_float() {
            ""
        } else {
            "intOverflowBehavior = #nvvm.mma_int_overflow<wrapped>, "
        };
        let parts: Vec<_> = values[..6].iter().map(convert).collect();
        let [a, b, c] = [&parts[..4], &parts[4..], &values[6..]].map(list);
        let form = format!(
            "{overflow}layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, \
             multiplicandAPtxType = #nvvm.mma_type<{name}>, \
             multiplicandBPtxType = #nvvm.mma_type<{name}>, \
             shape = #nvvm.shape<m = 16, n = 8, k = {depth}>"
        );
        let sums = op!(
            self,
            "nvvm.mma.sync A[{a}] B[{b}] C[{c}] {{{form}}} : ({part}, {part}, {sum}) -> {ty}"
        );
        self.unpack(sums, results);
    }

    /// The NVVM dialect has no `wgmma` whose left factor is in registers.
    fn held_multiply(
        &mut self,
        half: Type,
        values: &[Ssa],
        (right, transposed): (Ssa, bool),
        results: &[Var],
    ) {
        let ((left, sums), count, name) = (values.split_at(4), results.len(), self.type_name(half));
        let registers = |numbers: std::ops::Range<usize>| list(numbers.map(|it| format!("${it}")));
        let code = format!(
            "wgmma.mma_async.sync.aligned.m64n{}k16.f32.{name}.{name} {{{}}}, {{{}}}, ${}, {}, 1, 1, {};",
            2 * count,
            registers(0..count),
            registers(count..count + 4),
            count + 4,
            u8::from(!sums.is_empty()),
            u8::from(transposed),
        );
        let tied: String = (0..sums.len()).map(|at| format!(",{at}")).collect();
        let constraints = format!("{}r,r,r,r,l{tied}", "=f,".repeat(count));
        let (operands, ty) =
            (list(left.iter().chain([&right]).chain(sums)), self.record_type(results));
        let types = format!("i32, i32, i32, i32, i64{}", ", f32".repeat(sums.len()));
        let sums = op!(
            self,
            "llvm.inline_asm has_side_effects \"{code}\", \"{constraints}\" {operands} : ({types}) -> {ty}"
        );
        self.unpack(sums, results);
    }

    /// How a group multiply names a swizzled tile: its address, the distance between its panels,
    /// and that between its groups of eight lines, all in 16 bytes.
    fn descriptor(&mut self, tile: &Access, transposed: bool) -> Ssa {
        const SWIZZLED: i128 = 1 << 62;
        let (at, bytes) = (offset(tile, self.program), self.program[tile.array].ty.bytes() as i128);
        // The tiles of a stage differ by constants, so each costs one addition.
        let stage = self.cached(Computed::Stage(tile.array, at.without_constant()), |this| {
            let start = this.pointer(&element_at(tile.array, at.without_constant(), this.program));
            let [shift, bits] = [4, 0x3fff].map(|value| this.integer(value, WORD));
            let address = op!(this, "llvm.ptrtoint {start} : {SHARED} to i32");
            let address = op!(this, "arith.shrui {address}, {shift} : i32");
            op!(this, "arith.andi {address}, {bits} : i32")
        });
        let panel = if transposed { LINE * LINE / 8 } else { 1 };
        let further = self.integer((panel << 16) + at.constant_part() * bytes / 16, WORD);
        let low = op!(self, "arith.addi {stage}, {further} : i32");
        let high = self.integer(SWIZZLED >> 32 | LINE, WORD);
        op!(
            self,
            "llvm.inline_asm \"mov.b64 $0, {{$1, $2}};\", \"=l,r,r\" {low}, {high} : (i32, i32) -> i64"
        )
    }
}
