//! Blocks, loops and branches. Scalars that they change become the values that they carry.

use nestrel_dsl::ir::*;

use super::integers::Width;
use super::{Emitter, Held, Side, Ssa, emit, list, op, quoted};
use crate::analysis::effects::Effects;
use crate::analysis::interval::Interval;

impl Emitter<'_> {
    pub(super) fn block(&mut self, block: &[Stmt]) {
        for stmt in block {
            self.at = stmt.at;
            self.stmt(stmt);
            self.facts.pass(stmt);
        }
        for stmt in block.iter().rev() {
            if let StmtKind::Alloc(array) = stmt.kind {
                self.release(array);
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } => self.bind(*var, value),
            StmtKind::Load { var, from, mask } => self.load(std::slice::from_ref(var), from, *mask),
            StmtKind::LoadVector { vars, from, mask } => self.load(vars, from, *mask),
            StmtKind::Store { to, value } => self.store(to, std::slice::from_ref(value)),
            StmtKind::StoreVector { to, values } => self.store(to, values),
            StmtKind::Alloc(array) => self.allocate(*array),
            StmtKind::For(each) => self.for_loop(stmt, each),
            StmtKind::Repeat(repeat) => self.repeat(stmt, repeat),
            StmtKind::If { condition, .. } => self.branch(stmt, *condition),
            StmtKind::Check(check) => {
                let holds = self.value(check.holds);
                emit!(self, "cf.assert {holds}, {}", quoted(&check.fault.text.join("_")));
            }
            StmtKind::Atomic { old, op, to, value } => self.atomic(*old, *op, to, *value),
            StmtKind::Fold(_) | StmtKind::Region(_) => {
                unreachable!("these are written out before anything is emitted")
            }
            StmtKind::Barrier => emit!(self, "gpu.barrier"),
            StmtKind::GridBarrier(word) => self.grid_barrier(*word),
            StmtKind::Shuffle { var, mode, value, lane } => self.shuffle(*var, *mode, *value, lane),
            StmtKind::Tile(tile) => self.tile(tile),
            StmtKind::Print { format, values, .. } => self.print(format, values),
            StmtKind::Clock(var) => {
                self.imports.insert("func.func private @rtclock() -> f64".into());
                let now = op!(self, "func.call @rtclock() : () -> f64");
                self.vars.insert(*var, Held::Machine(now));
            }
            StmtKind::Launch(launch) => self.launch(launch),
            StmtKind::Copy { from, to } => self.copy(*from, *to),
            StmtKind::Zero(array) => self.zero(*array),
            StmtKind::Raise(record) => self.raise(*record),
        }
    }

    /// The scalars that `stmt` changes, and their types.
    fn carried(&self, stmt: &Stmt) -> (Vec<ArrayId>, String) {
        let writes = Effects::of_stmt(stmt, self.program).writes;
        let carried: Vec<_> =
            writes.into_iter().filter(|array| self.registers.contains_key(array)).collect();
        let types = list(carried.iter().map(|&array| self.type_name(self.program[array].ty)));
        (carried, types)
    }

    fn current(&self, carried: &[ArrayId]) -> Vec<Ssa> {
        carried.iter().map(|array| self.registers[array]).collect()
    }

    fn fresh_for(&mut self, carried: &[ArrayId]) -> Vec<Ssa> {
        carried.iter().map(|_| self.fresh()).collect()
    }

    fn assign(&mut self, carried: &[ArrayId], values: &[Ssa]) {
        self.registers.extend(carried.iter().copied().zip(values.iter().copied()));
    }

    fn yield_carried(&mut self, dialect: &str, carried: &[ArrayId], types: &str) {
        if !carried.is_empty() {
            emit!(self, "{dialect}.yield {} : {types}", list(self.current(carried)));
        }
    }

    /// A trip count, which the counter has to be able to hold.
    fn count(&mut self, count: &Index) -> (Ssa, Width) {
        let (count, range) = match self.facts.range(count) {
            range if range.fits(Type::I64) => (count.clone(), range),
            _ => (
                count.maximum(&Index::ZERO).minimum(&MAX_COUNT.into()),
                Interval { min: 0, max: MAX_COUNT },
            ),
        };
        let width = self.width(range);
        (self.index(&count, width), width)
    }

    fn for_loop(&mut self, stmt: &Stmt, each: &Loop) {
        let (carried, types) = self.carried(stmt);
        let (counter, inner, results) =
            (self.fresh(), self.fresh_for(&carried), self.fresh_for(&carried));
        let pairs = list(
            inner
                .iter()
                .zip(self.current(&carried))
                .map(|(inner, start)| format!("{inner} = {start}")),
        );
        let (head, carries) = match carried.len() {
            0 => Default::default(),
            _ => (format!("{} = ", list(&results)), format!(" iter_args({pairs}) -> ({types})")),
        };
        // The stock GPU pipeline lowers `scf` first, which leaves an `affine.for` around it malformed.
        let is_stranded = self.has_device && self.side == Side::Host;
        let bound = self.affine_map(&each.count).filter(|_| !is_stranded);
        let (dialect, width) = if let Some(bound) = bound {
            let bound = each.count.as_constant().map_or(bound, |count| count.to_string());
            self.line(&format!("{head}affine.for {counter} = 0 to {bound}{carries} {{"));
            self.affine.insert(each.var, false);
            ("affine", Width::Index)
        } else {
            let (count, width) = self.count(&each.count);
            let [zero, one] = [0, 1].map(|value| self.integer(value, width));
            let ty = if width == Width::Index { String::new() } else { format!(" : {width}") };
            self.line(&format!(
                "{head}scf.for {counter} = {zero} to {count} step {one}{carries}{ty} {{"
            ));
            ("scf", width)
        };
        self.vars.insert(each.var, Held::Exact(counter, width));
        self.assign(&carried, &inner);
        self.region(|this| {
            this.facts.enter(stmt, 0);
            this.block(&each.body);
            this.yield_carried(dialect, &carried, &types);
        });
        self.assign(&carried, &results);
        match each.mapping {
            Mapping::Parallel if self.side == Side::Host => {
                emit!(self, "}} {{nestrel.mapping = \"parallel\"}}")
            }
            Mapping::Blocks => emit!(self, "}} {{nestrel.mapping = \"blocks\"}}"),
            Mapping::Threads | Mapping::Combined | Mapping::Scanned => {
                emit!(self, "}} {{nestrel.mapping = \"threads\"}}")
            }
            _ => emit!(self, "}}"),
        }
    }

    fn repeat(&mut self, stmt: &Stmt, repeat: &Repeat) {
        let (carried, types) = self.carried(stmt);
        let (limit, width) = self.count(&repeat.limit);
        let types =
            if carried.is_empty() { width.to_string() } else { format!("{width}, {types}") };
        let [before, inner, results] =
            [(); 3].map(|()| [vec![self.fresh()], self.fresh_for(&carried)].concat());
        let starts = [vec![self.integer(0, width)], self.current(&carried)].concat();
        let pairs =
            list(before.iter().zip(starts).map(|(name, start)| format!("{name} = {start}")));
        self.line(&format!("{} = scf.while ({pairs}) : ({types}) -> ({types}) {{", list(&results)));
        self.assign(&carried, &before[1..]);
        self.region(|this| {
            let (stop, no) =
                (this.element(&Access::scalar(repeat.stop)), this.constant(Scalar::FALSE));
            let below = op!(this, "arith.cmpi slt, {}, {limit} : {width}", before[0]);
            let again = op!(this, "arith.select {stop}, {no}, {below} : i1");
            emit!(this, "scf.condition({again}) {} : {types}", list(&before));
        });
        self.line("} do {");
        let typed = inner.iter().zip(types.split(", ")).map(|(name, ty)| format!("{name}: {ty}"));
        self.line(&format!("^body({}):", list(typed)));
        self.vars.insert(repeat.var, Held::Exact(inner[0], width));
        self.assign(&carried, &inner[1..]);
        self.region(|this| {
            this.facts.enter(stmt, 0);
            this.block(&repeat.body);
            let one = this.integer(1, width);
            let next = op!(this, "arith.addi {}, {one} : {width}", inner[0]);
            emit!(
                this,
                "scf.yield {} : {types}",
                list([vec![next], this.current(&carried)].concat())
            );
        });
        self.assign(&carried, &results[1..]);
        emit!(self, "}}");
    }

    fn branch(&mut self, stmt: &Stmt, condition: Value) {
        let (carried, types) = self.carried(stmt);
        let (condition, before, results) =
            (self.value(condition), self.current(&carried), self.fresh_for(&carried));
        self.line(&match carried.len() {
            0 => format!("scf.if {condition} {{"),
            _ => format!("{} = scf.if {condition} -> ({types}) {{", list(&results)),
        });
        for (position, block) in stmt.blocks().enumerate() {
            if position > 0 && block.is_empty() && carried.is_empty() {
                break;
            } else if position > 0 {
                self.line("} else {");
            }
            self.assign(&carried, &before);
            self.region(|this| {
                this.facts.enter(stmt, position);
                this.block(block);
                this.yield_carried("scf", &carried, &types);
            });
        }
        self.assign(&carried, &results);
        emit!(self, "}}");
    }

    fn print(&mut self, format: &str, values: &[Value]) {
        if values.is_empty() {
            emit!(self, "vector.print str {}", quoted(format));
        }
        for &value in values {
            let name = self.value(value);
            emit!(self, "vector.print {name} : {}", self.type_name(value.ty()));
        }
    }

    /// Shuffles the value's bits, 32 at a time.
    fn shuffle(&mut self, var: Var, mode: ShuffleMode, value: Value, lane: &Index) {
        let (word, bits, ty) =
            (Width::Bits(32), Width::Bits(var.ty.bits()), self.type_name(var.ty));
        let (mut value, lane, warp) =
            (self.value(value), self.index(lane, word), self.integer(32, word));
        if mode == ShuffleMode::Ballot {
            let (all, zero) = (self.integer(-1, word), self.integer(0, word));
            let vote = op!(self, "arith.cmpi ne, {value}, {zero} : i32");
            let votes = op!(self, "nvvm.vote.sync ballot {all}, {vote} -> i32");
            self.vars.insert(var, Held::Machine(votes));
            return;
        }
        if let ShuffleMode::Least | ShuffleMode::Most | ShuffleMode::Sum = mode {
            let kind = match (mode, var.ty) {
                (ShuffleMode::Sum, _) => "add",
                (ShuffleMode::Least, Type::I32) => "min",
                (ShuffleMode::Least, _) => "umin",
                (_, Type::I32) => "max",
                _ => "umax",
            };
            let all = self.integer(-1, word);
            let total = op!(self, "nvvm.redux.sync {kind} {value}, {all} : i32 -> i32");
            self.vars.insert(var, Held::Machine(total));
            return;
        }
        let mode = if mode == ShuffleMode::Lane {
            "idx".into()
        } else {
            format!("{mode:?}").to_lowercase()
        };
        let exchange = |this: &mut Self, value: Ssa| {
            let (narrow, moved, valid) =
                (this.resize(value, bits, word, false), this.fresh(), this.fresh());
            emit!(this, "{moved}, {valid} = gpu.shuffle {mode} {narrow}, {lane}, {warp} : i32");
            this.resize(moved, word, bits, false)
        };
        if var.ty.is_float() {
            value = op!(self, "arith.bitcast {value} : {ty} to {bits}");
        }
        let mut moved = exchange(self, value);
        if var.ty.bits() == 64 {
            let distance = self.integer(32, bits);
            let high = op!(self, "arith.shrui {value}, {distance} : i64");
            let high = exchange(self, high);
            let high = op!(self, "arith.shli {high}, {distance} : i64");
            moved = op!(self, "arith.ori {high}, {moved} : i64");
        }
        if var.ty.is_float() {
            moved = op!(self, "arith.bitcast {moved} : {bits} to {ty}");
        }
        self.vars.insert(var, Held::Machine(moved));
    }
}
