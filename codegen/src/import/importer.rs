//! The walk over operations, and what their handlers share for writing IR.

use std::sync::Arc;

use nestrel_dsl::ir::*;
use nestrel_dsl::{ErrorKind, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::gpu::Kernel;
use super::tree::{Id, MemrefType, Module, Operation, Region, Ty};
use super::value::Val;
use super::view::View;
use super::{MlirOptions, refusal};
use crate::analysis::interval::Interval;
use crate::edit::{Writer, for_loop};

/// The operations that end a block and hand on their operands.
const TERMINATORS: &[&str] = &[
    "func.return",
    "affine.yield",
    "scf.yield",
    "scf.condition",
    "scf.reduce",
    "scf.reduce.return",
    "memref.alloca_scope.return",
    "memref.atomic_yield",
    "gpu.return",
    "gpu.terminator",
    "gpu.yield",
    "async.yield",
    "vector.yield",
];
/// What onnx-mlir has of the `math` dialect under its own name.
const KRNL_MATH: &[&str] = &[
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "erf",
    "isinf",
    "isnan",
    "round_even",
    "tan",
];
/// How far from an operation its names are looked for in the text.
const NAME_WINDOW: usize = 200;

/// A function, with the module whose symbols it sees.
#[derive(Clone, Copy)]
pub struct Function<'m> {
    pub name: &'m str,
    pub op: &'m Operation,
    pub scope: &'m Operation,
}

pub struct Importer<'m> {
    pub module: &'m Module,
    pub program: Program,
    /// Where statements go.
    pub block: Block,
    pub at: SiteId,
    /// The functions that are being inlined, from the entry inwards.
    pub calls: Vec<Function<'m>>,
    /// The statements that make the globals, which run before all others.
    pub prologue: Block,
    /// By [`Operation::key`].
    pub globals: FxHashMap<usize, View>,
    /// Arguments whose declared layout differs from the dense one that they have here.
    pub relaid: FxHashSet<ArrayId>,
    pub kernel: Option<Kernel<'m>>,
    /// What a `vector.mask` hands to the operation inside it.
    pub mask: Option<Val>,
    /// The bounds of those variables for which their type does not say all.
    pub ranges: FxHashMap<Var, Interval>,
    pub users: FxHashMap<Id, Vec<&'m Operation>>,
    symbols: FxHashMap<(usize, &'m str), &'m Operation>,
    values: Vec<Option<Val>>,
    sites: FxHashMap<usize, SiteId>,
    lines: Vec<&'m str>,
    template: Site,
    operations: usize,
    depth: usize,
}

impl<'m> Importer<'m> {
    pub fn new(module: &'m Module, entry: Function<'m>, options: &MlirOptions) -> Self {
        let (mut users, mut symbols) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        module.root.walk(&mut |op| {
            let memrefs =
                op.operands.iter().filter(|&&id| matches!(*module.types[id], Ty::Memref(_)));
            memrefs.for_each(|&id| users.entry(id).or_default().push(op));
            symbols.extend(
                op.children()
                    .filter_map(|child| Some(((op.key(), child.text("sym_name")?), child))),
            );
        });
        let floats = FloatMode { strict: options.strict, ..FloatMode::default() };
        let mut importer = Self {
            module,
            program: Program::default(),
            block: Block::new(),
            at: SiteId(0),
            calls: vec![entry],
            prologue: Block::new(),
            globals: FxHashMap::default(),
            relaid: FxHashSet::default(),
            kernel: None,
            mask: None,
            ranges: FxHashMap::default(),
            users,
            symbols,
            values: vec![None; module.types.len()],
            sites: FxHashMap::default(),
            lines: module.text.lines().collect(),
            template: Site { file: (*options.file).into(), floats, ..Site::default() },
            operations: 0,
            depth: 0,
        };
        importer.at = importer.site(entry.op);
        importer
    }

    /// Imports a region's operations in line, and gives the operands of its terminator.
    pub fn region(&mut self, region: &'m Region, arguments: Vec<Val>) -> Result<Vec<Val>> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(refusal(format!(
                "loops, branches and calls nest more than {MAX_NESTING} deep"
            )));
        }
        self.define(&region.arguments, arguments);
        let (outer, mut yielded) = (self.at, Vec::new());
        for op in &region.operations {
            let site = self.site(op);
            self.at = site;
            yielded = self.operation(op).map_err(|error| error.at(&self.program[site]))?;
        }
        self.at = outer;
        self.depth -= 1;
        Ok(yielded)
    }

    fn define(&mut self, ids: &[Id], values: Vec<Val>) {
        ids.iter().zip(values).for_each(|(&id, value)| self.values[id] = Some(value));
    }

    /// Imports one operation, and gives what it hands on if it is a terminator.
    fn operation(&mut self, op: &'m Operation) -> Result<Vec<Val>> {
        self.operations += 1;
        if self.operations.max(self.program.var_count as usize) > MAX_STATEMENTS {
            return Err(refusal(format!(
                "more than {MAX_STATEMENTS} operations, with calls inlined"
            )));
        }
        if let Some(Ty::Other(ty)) =
            op.results.iter().map(|&id| self.ty(id)).find(|ty| matches!(ty, Ty::Other(_)))
        {
            return Err(op.unsupported_with(format!("the type `{ty}`")));
        }
        let operands = op.operands.iter().map(|&id| self.values[id].clone());
        let args: Vec<_> = operands.collect::<Option<_>>().ok_or_else(|| op.unsupported())?;
        let results = match (op.dialect(), op.mnemonic()) {
            _ if TERMINATORS.contains(&&*op.name) => return Ok(args),
            ("arith" | "index", "constant")
            | ("index", "bool.constant")
            | ("llvm", "mlir.constant") => vec![self.constant(op)?],
            ("llvm", "mlir.undef" | "mlir.poison" | "mlir.zero") | ("ub", "poison") => {
                vec![self.undefined(op)?]
            }
            ("arith" | "math" | "index" | "builtin", _) | ("vector", "fma") => {
                self.lanewise(op, &args)?
            }
            ("affine", _) => self.affine(op, &args)?,
            ("scf" | "func" | "cf" | "async", _) => self.control(op, &args)?,
            ("memref", _) => self.memory(op, &args)?,
            ("gpu", _) => self.gpu(op, &args)?,
            ("vector", _) => self.vector(op, &args)?,
            ("krnl", name) if KRNL_MATH.contains(&name) => self.lanewise(op, &args)?,
            ("krnl", "global") => vec![self.global(op, self.memref_type(op)?, "value")?.into()],
            ("krnl", "memcpy") => self.flat_copy(op, &args).map(|()| Vec::new())?,
            ("linalg", "softmax") => self.softmax(op, &args).map(|()| Vec::new())?,
            _ => return Err(op.unsupported()),
        };
        self.define(&op.results, results);
        Ok(Vec::new())
    }

    pub fn site(&mut self, op: &Operation) -> SiteId {
        if op.line == 0 && !self.program.sites.is_empty() {
            return self.at;
        }
        let kernel = self.function().name;
        *self.sites.entry(op.key()).or_insert_with(|| {
            let file = op.file.clone().unwrap_or_else(|| self.template.file.clone());
            self.program.new_site(Site {
                kernel: kernel.into(),
                file,
                line: op.line,
                column: op.column,
                ..self.template
            })
        })
    }

    pub fn function(&self) -> Function<'m> {
        self.calls[self.calls.len() - 1]
    }

    /// The operation that a symbol names, and the module that holds it.
    pub fn lookup(&self, path: &[String]) -> Result<(&'m Operation, &'m Operation)> {
        let step = |(scope, _): (&'m Operation, _), name: &String| {
            Some((*self.symbols.get(&(scope.key(), &**name))?, scope))
        };
        let scope = self.function().scope;
        path.iter()
            .try_fold((scope, scope), step)
            .ok_or_else(|| refusal(format!("`@{}` is not defined", path.join("::@"))))
    }

    pub fn ty(&self, id: Id) -> &'m Ty {
        &self.module.types[id]
    }

    /// The type of the first result.
    pub fn result_type(&self, op: &Operation) -> Result<&'m Ty> {
        op.results.first().map(|&id| self.ty(id)).ok_or_else(|| op.unsupported())
    }

    pub fn memref_type(&self, op: &Operation) -> Result<&'m MemrefType> {
        match self.result_type(op)? {
            Ty::Memref(ty) => Ok(ty),
            _ => Err(op.unsupported_with("a result that is no ranked memref")),
        }
    }

    /// The text before an operation's name, and the text from there on.
    fn text_around(&self, op: &Operation) -> Option<(&'m str, &'m str)> {
        let line = self.lines.get(op.line.checked_sub(1)? as usize)?;
        let (before, after) = line.split_at_checked(op.column.checked_sub(1)? as usize)?;
        let start = before.ceil_char_boundary(before.len().saturating_sub(NAME_WINDOW));
        Some((&before[start..], &after[..after.floor_char_boundary(NAME_WINDOW)]))
    }

    /// What the file calls the result of `op`.
    pub fn result_name(&self, op: &Operation) -> Arc<str> {
        let name = self.text_around(op).and_then(|(before, _)| value_names(before).last());
        name.map_or_else(|| format!("{}@{}", op.mnemonic(), op.line).into(), Arc::from)
    }

    /// What the file calls the counter at `position` of a loop.
    pub fn counter_name(&self, op: &Operation, position: usize) -> String {
        let text = self.text_around(op).filter(|(_, after)| after.starts_with(&op.name));
        let name = text.and_then(|(_, after)| value_names(after).nth(position));
        name.map_or_else(|| format!("d{}", self.depth + position - 1), String::from)
    }

    pub fn out(&mut self) -> Writer<'_> {
        Writer::new(&mut self.program, &mut self.block, self.at)
    }

    /// Applies an operation, at once if its operands are constant.
    pub fn op(&mut self, ty: Type, op: Op, operands: &[Value]) -> Value {
        let constants: Option<Vec<_>> = operands.iter().map(|value| value.as_const()).collect();
        match (constants, op, operands) {
            (Some(constants), ..) if !matches!(op, Op::Math(_)) => op.eval(&constants, ty).into(),
            (_, Op::And, &[a, b]) if ty == Type::Bool => self.out().and(a, b),
            (_, Op::Cast | Op::Bitcast, &[a]) if a.ty() == ty => a,
            _ => self.out().op(ty, op, operands),
        }
    }

    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if value.ty() == ty { value } else { self.op(ty, Op::Cast, &[value]) }
    }

    pub fn logic(&mut self, op: Op, operands: &[Value]) -> Value {
        self.op(Type::Bool, op, operands)
    }

    pub fn range(&self, index: &Index) -> Interval {
        Interval::of(index, &|var| {
            self.ranges.get(&var).copied().unwrap_or_else(|| Interval::of_type(var.ty))
        })
    }

    pub fn non_negative(&mut self, index: Index) -> Value {
        match self.range(&index) {
            Interval { min: 0.., .. } => Value::TRUE,
            Interval { max: ..0, .. } => Value::FALSE,
            _ => self.out().non_negative(index),
        }
    }

    pub fn is_zero(&mut self, index: Index) -> Value {
        match self.range(&index) {
            Interval { min: 0, max: 0 } => Value::TRUE,
            Interval { min: 1.., .. } | Interval { max: ..0, .. } => Value::FALSE,
            _ => self.out().bind(Type::Bool, Rvalue::IsZero(index)).into(),
        }
    }

    /// Fails the call unless `holds`. Each of `values` takes the place of a `{}` in `message`.
    pub fn check(&mut self, holds: Value, kind: ErrorKind, message: &str, values: Vec<Index>) {
        if holds != Value::TRUE {
            let fault = Fault {
                kind,
                text: message.splitn(values.len() + 1, "{}").map(String::from).collect(),
            };
            self.out().push(StmtKind::Check(Check {
                holds,
                fault,
                values,
                guards_later_launches: false,
            }));
        }
    }

    /// Checks that `index` is at least zero.
    pub fn require(&mut self, index: Index, kind: ErrorKind, message: &str, values: Vec<Index>) {
        let holds = self.non_negative(index);
        self.check(holds, kind, message, values);
    }

    /// Collects what `fill` writes in a block of its own.
    pub fn nested(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Block> {
        let outer = std::mem::take(&mut self.block);
        let outcome = fill(self);
        let block = std::mem::replace(&mut self.block, outer);
        outcome.map(|()| block)
    }

    pub fn guarded(
        &mut self,
        condition: Value,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.nested(fill).map(|then| self.out().guard(condition, then))
    }

    /// A variable that will run over `0..count`.
    pub fn counter(&mut self, count: &Index) -> Var {
        let var = self.program.new_var(Type::U64);
        self.ranges
            .insert(var, Interval { min: 0, max: self.range(count).max.clamp(1, MAX_COUNT) - 1 });
        var
    }

    /// Appends a loop for each name and count, from the outermost in, around what `fill` writes.
    pub fn nest(
        &mut self,
        loops: Vec<(String, Index)>,
        fill: impl FnOnce(&mut Self, &[Index]) -> Result<()>,
    ) -> Result<()> {
        let vars: Vec<_> = loops.iter().map(|(_, count)| self.counter(count)).collect();
        let counters: Vec<_> = vars.iter().map(|&var| var.into()).collect();
        let body = self.nested(|this| fill(this, &counters))?;
        let wrap = |body, (var, (name, count)): (Var, (String, Index))| {
            vec![for_loop(var, &name, count, Mapping::Serial, body).at(self.at)]
        };
        let nest = vars.into_iter().zip(loops).rfold(body, wrap);
        self.block.extend(nest);
        Ok(())
    }

    /// Appends loops over every element of `shape`.
    pub fn over(
        &mut self,
        shape: &[Index],
        fill: impl FnOnce(&mut Self, &[Index]) -> Result<()>,
    ) -> Result<()> {
        self.nest(
            shape
                .iter()
                .enumerate()
                .map(|(axis, count)| (format!("axis{axis}"), count.clone()))
                .collect(),
            fill,
        )
    }

    /// Allocates a mutable scalar that starts as `value`.
    pub fn variable(&mut self, name: &str, value: Value) -> Access {
        let variable = self.out().scalar(name, value.ty(), Space::Unplaced);
        self.out().store(variable.clone(), value);
        variable
    }
}

/// Each `%name` in `text`.
fn value_names(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('%').map(|(at, _)| {
        let end = text[at + 1..].find(|c: char| !c.is_ascii_alphanumeric() && !"_.$-".contains(c));
        &text[at..end.map_or(text.len(), |length| at + 1 + length)]
    })
}
