//! What the launches of products and of weighted sums share.

pub mod signals;
pub mod sums;

use nestrel_dsl::ir::*;

use crate::edit::Writer;

/// A launch but for its code.
pub struct Shape {
    pub blocks: Index,
    pub threads: u32,
    pub resident: u32,
    /// Those that have to be aligned come first.
    pub shared: Vec<ArrayId>,
    pub maps: Vec<TensorMap>,
}

impl Shape {
    pub fn launch(self, [block_var, thread_var]: [Var; 2], body: Block, host: &mut Writer<'_>) {
        walk(&body, &mut |stmt| {
            if let StmtKind::Alloc(array) = stmt.kind {
                host.program[array].space = Space::Private;
            }
        });
        let (Self { blocks, threads, resident, maps, .. }, mut shared) = (&self, Vec::new());
        let mut shared_bytes = Index::ZERO;
        for &array in &self.shared {
            shared.push((array, shared_bytes.clone()));
            let array = &host.program[array];
            shared_bytes = shared_bytes + array.element_count() * array.ty.bytes() as i128;
        }
        host.push(StmtKind::Launch(Launch {
            name: Default::default(),
            blocks: blocks.clone(),
            threads: *threads,
            block_var,
            thread_var,
            args: Vec::new(),
            shared,
            shared_bytes,
            maps: maps.clone(),
            resident: *resident,
            work_per_block: 0,
            body,
        }));
    }
}

/// `warp`, which is at most `last`, in a form that `ptxas` knows to be the same in every lane.
pub fn uniform(warp: &Index, last: i128, out: &mut Writer<'_>) -> Index {
    let (var, value) = (out.program.new_var(Type::U32), out.index(Type::U32, warp.clone()));
    out.push(StmtKind::Shuffle { var, mode: ShuffleMode::Lane, value, lane: Index::ZERO });
    out.index(Type::U32, Index::from(var).minimum(&last.into())).into()
}

pub fn tile_op(op: TileOp, out: &mut Writer<'_>) {
    out.push(StmtKind::Tile(TileStmt::new(op).into()));
}

/// Has one lane of the warp run `code`.
pub fn by_one_lane(code: Block, out: &mut Writer<'_>) {
    let is_chosen = out.program.new_var(Type::Bool);
    out.push(StmtKind::Tile(
        TileStmt { results: vec![is_chosen], ..TileStmt::new(TileOp::Elect) }.into(),
    ));
    out.guard(is_chosen.into(), code);
}

pub fn shuffle(mode: ShuffleMode, value: Value, lane: i128, out: &mut Writer<'_>) -> Value {
    let var = out.program.new_var(value.ty());
    out.push(StmtKind::Shuffle { var, mode, value, lane: lane.into() });
    var.into()
}

/// Combines `value` over the lanes whose numbers differ only in these `bits`.
pub fn across(op: Op, value: Value, bits: std::ops::Range<u32>, out: &mut Writer<'_>) -> Value {
    bits.fold(value, |value, bit| {
        let other = shuffle(ShuffleMode::Xor, value, 1 << bit, out);
        out.op(value.ty(), op, &[value, other])
    })
}

/// The four parts that a lane gets of the matrices of which it names the line at `from`.
pub fn load_matrices(from: Access, transposed: bool, out: &mut Writer<'_>) -> Vec<Value> {
    let results: Vec<_> = (0..4).map(|_| out.program.new_var(Type::U32)).collect();
    let load = TileStmt::new(TileOp::LoadMatrices { transposed });
    out.push(StmtKind::Tile(
        TileStmt { results: results.clone(), reads: vec![from], ..load }.into(),
    ));
    results.into_iter().map(Value::from).collect()
}
