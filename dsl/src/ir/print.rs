//! A program as text, for logs and snapshots.

use std::fmt::{self, Display, Formatter};

use super::*;

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let sizes =
            list(self.signature.sizes.iter().map(|size| format!("{} {}", size.name, size.var)));
        let params = list(self.signature.params.iter().map(|param| match &param.kind {
            ParamKind::Scalar(var) => format!("{} {var}: {}", param.name, var.ty),
            ParamKind::Array { array, .. } => self.declaration(*array),
        }));
        writeln!(f, "fn {}<{sizes}>({params})", self.signature.name)?;
        self.print_block(f, &self.body, 2)
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Program {
    fn label(&self, id: ArrayId) -> String {
        format!("{}#{}", self[id].name, id.0)
    }

    fn declaration(&self, id: ArrayId) -> String {
        let Array { ty, shape, space, .. } = &self[id];
        format!("{}: {space:?} [{ty}; {}]", self.label(id), list(shape))
    }

    fn print_block(&self, f: &mut Formatter<'_>, block: &[Stmt], indent: usize) -> fmt::Result {
        for stmt in block {
            writeln!(f, "{:indent$}{}", "", self.headline(&stmt.kind))?;
            for (position, inner) in stmt.blocks().enumerate() {
                if position > 0 && !inner.is_empty() {
                    writeln!(f, "{:indent$}else", "")?;
                }
                self.print_block(f, inner, indent + 2)?;
            }
        }
        Ok(())
    }

    fn headline(&self, kind: &StmtKind) -> String {
        let element = |at: &Access| format!("{}[{}]", self.label(at.array), list(&at.index));
        let masked = |mask: &Value| match *mask {
            Value::TRUE => String::new(),
            mask => format!(" if {mask}"),
        };
        match kind {
            StmtKind::Let { var, value } => match value {
                Rvalue::Op(op, operands) => {
                    format!("{var}: {} = {op:?}({})", var.ty, list(operands))
                }
                Rvalue::Index(index) => format!("{var}: {} = {index}", var.ty),
                Rvalue::NonNegative(index) => format!("{var} = {index} >= 0"),
                Rvalue::IsZero(index) => format!("{var} = {index} == 0"),
            },
            StmtKind::Load { var, from, mask } => {
                format!("{var} = {}{}", element(from), masked(mask))
            }
            StmtKind::Store { to, value } => format!("{} = {value}", element(to)),
            StmtKind::Alloc(id) => format!("alloc {}", self.declaration(*id)),
            StmtKind::For(Loop { var, name, count, mapping, .. }) => {
                format!("for {name} {var} < {count}, {mapping:?}")
            }
            StmtKind::Repeat(Repeat { var, limit, stop, .. }) => {
                format!("repeat {var} < {limit} until {}", self.label(*stop))
            }
            StmtKind::If { condition, .. } => format!("if {condition}"),
            StmtKind::Check(check) => format!("check {} or {:?}", check.holds, check.fault.kind),
            StmtKind::Fold(fold) => {
                let state = list(fold.state.iter().map(|&scalar| self.label(scalar)));
                format!(
                    "fold {:?}({state}; {}){}",
                    fold.monoid,
                    list(&fold.with),
                    masked(&fold.when)
                )
            }
            StmtKind::Print { format, values, .. } => format!("print {format:?} {}", list(values)),
            StmtKind::Clock(var) => format!("{var} = clock"),
            StmtKind::Launch(Launch {
                name,
                blocks,
                threads,
                block_var,
                thread_var,
                shared,
                ..
            }) => {
                let shared = shared.iter().map(|(id, _)| format!(", {}", self.declaration(*id)));
                let shared: String = shared.collect();
                format!("launch {name}: {block_var} < {blocks}, {thread_var} < {threads}{shared}")
            }
            StmtKind::Copy { from, to } => {
                format!("copy {} to {}", self.label(*from), self.label(*to))
            }
            StmtKind::Zero(id) => format!("zero {}", self.label(*id)),
            StmtKind::Raise(id) => format!("raise {}", self.label(*id)),
            StmtKind::LoadVector { vars, from, mask } => {
                format!("{} = {}..{}", list(vars), element(from), masked(mask))
            }
            StmtKind::StoreVector { to, values } => format!("{}.. = {}", element(to), list(values)),
            StmtKind::Atomic { old, op, to, value } => {
                format!("{old} = atomic {op:?}({}, {value})", element(to))
            }
            StmtKind::Tile(tile) => {
                let places = tile.reads.iter().chain(&tile.writes).map(element);
                let operands = list(places.chain(tile.values.iter().map(Value::to_string)));
                format!("({}) = {:?}({operands})", list(&tile.results), tile.op)
            }
            StmtKind::Region(region) => {
                let pairs = region.arriving.iter().chain(&region.wanted);
                let pairs =
                    list(pairs.map(|it| format!("{}: {}", self.label(it.0), self.label(it.1))));
                format!("region {:?}({pairs})", region.way_back)
            }
            StmtKind::Barrier => "barrier".into(),
            StmtKind::GridBarrier(_) => "grid barrier".into(),
            StmtKind::Shuffle { var, mode, value, lane } => {
                format!("{var} = shuffle {mode:?}({value}, {lane})")
            }
        }
    }
}
