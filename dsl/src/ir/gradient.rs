//! Stretches of a program that have to do with gradients. They are replaced before any pass runs.

use serde::{Deserialize, Serialize};

use super::*;
use crate::{Error, ErrorKind, Result};

/// Runs `forward`. A pair is an array of floats, and an array of its shape for its gradient.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub way_back: WayBack,
    pub forward: Block,
    /// Empty unless the way back is `Given`.
    pub backward: Block,
    /// What `forward` writes, with the gradient that arrives there.
    pub arriving: Vec<(ArrayId, ArrayId)>,
    /// What it takes, with the gradient for the values that were there before it ran.
    pub wanted: Vec<(ArrayId, ArrayId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WayBack {
    /// It is derived, and runs at once. It overwrites the `wanted` gradients.
    Derived,
    /// A gradient around the region runs `backward`, with the `wanted` gradients at zero.
    Given,
    /// There is none: what the region writes is a constant.
    Held,
    /// A gradient around the region keeps only what it starts from, and runs it again.
    Again,
}

impl Region {
    pub fn new(way_back: WayBack, forward: Block) -> Self {
        let (backward, arriving, wanted) = Default::default();
        Self { way_back, forward, backward, arriving, wanted }
    }

    pub fn at(self, at: SiteId) -> Stmt {
        StmtKind::Region(Box::new(self)).at(at)
    }
}

impl Program {
    pub fn has_regions(&self) -> bool {
        let mut found = false;
        walk(&self.body, &mut |stmt| found |= matches!(stmt.kind, StmtKind::Region(_)));
        found
    }

    /// The program that does the same, and gives the gradients for the parameters `names`.
    pub fn with_gradient(&self, names: &[&str]) -> Result<Self> {
        let (named, mut program) = (self.floats_named(names)?, self.clone());
        program.signature.name = format!("{}_gradient", self.signature.name).into();
        let mut region = Region::new(WayBack::Derived, std::mem::take(&mut program.body));
        for param in &self.signature.params {
            if let ParamKind::Array { array, writable: true, .. } = param.kind
                && self[array].ty.is_float()
            {
                region.arriving.push((array, program.beside(param, "the gradient at", false)));
            }
        }
        for &result in self.signature.results.iter().filter(|&&it| self[it].ty.is_float()) {
            let weight = Array::temporary("weight", self[result].ty, Vec::new(), Space::Unplaced);
            let shape = self[result].shape.clone();
            let weight = program
                .filled(Array { shape, ..weight }, Scalar::float(self[result].ty, 1.0).into());
            region.arriving.push((result, weight));
        }
        for position in named {
            let param = &self.signature.params[position];
            let array = match param.kind {
                ParamKind::Array { array, .. } => array,
                ParamKind::Scalar(var) => {
                    let passed = program.new_var(var.ty);
                    program.signature.params[position].kind = ParamKind::Scalar(passed);
                    let home = Array::temporary(&*param.name, var.ty, Vec::new(), Space::Unplaced);
                    let from = Access::scalar(program.filled(home, passed.into()));
                    let (array, mask) = (from.array, Value::TRUE);
                    region.forward.insert(0, StmtKind::Load { var, from, mask }.at(SiteId(0)));
                    array
                }
            };
            region.wanted.push((array, program.beside(param, "the gradient for", true)));
        }
        program.body.push(region.at(SiteId(0)));
        Ok(program)
    }

    /// The positions of the parameters with these names.
    fn floats_named(&self, names: &[&str]) -> Result<Vec<usize>> {
        let refuse = |why: String| Err(Error::new(ErrorKind::Compile, why).at(&self[SiteId(0)]));
        if names.is_empty() {
            return refuse("a gradient needs the name of a parameter".into());
        }
        let mut found = Vec::new();
        for name in names {
            let Some(position) = self.signature.params.iter().position(|it| &*it.name == *name)
            else {
                return refuse(format!("there is no parameter `{name}` to take a gradient for"));
            };
            if !self.type_of(&self.signature.params[position]).is_float() {
                return refuse(format!("`{name}` has no gradient, as it is not made of floats"));
            }
            if found.contains(&position) {
                return refuse(format!("the gradient for `{name}` is asked for twice"));
            }
            found.push(position);
        }
        Ok(found)
    }

    fn type_of(&self, param: &Param) -> Type {
        match param.kind {
            ParamKind::Scalar(var) => var.ty,
            ParamKind::Array { array, .. } => self[array].ty,
        }
    }

    /// Appends a temporary whose elements are all `value`.
    fn filled(&mut self, array: Array, value: Value) -> ArrayId {
        let axes = Vec::from_iter(array.shape.iter().map(|n| (self.new_var(Type::U64), n.clone())));
        let (array, index) = (self.new_array(array), axes.iter().map(|it| it.0.into()).collect());
        let store = StmtKind::Store { to: Access { array, index }, value };
        let nest = axes.into_iter().rfold(store, |inner, (var, count)| {
            let (name, body) = ("element".into(), vec![inner.at(SiteId(0))]);
            StmtKind::For(Loop {
                var,
                name,
                count,
                body,
                mapping: Mapping::Serial,
                hints: Hints::default(),
            })
        });
        self.body.extend([StmtKind::Alloc(array), nest].map(|it| it.at(SiteId(0))));
        array
    }

    /// Appends a parameter in the shape of `param`.
    fn beside(&mut self, param: &Param, role: &str, writable: bool) -> ArrayId {
        let (shape, own) = match &param.kind {
            ParamKind::Scalar(_) => Default::default(),
            ParamKind::Array { array, shape, .. } => (shape.clone(), self[*array].shape.clone()),
        };
        let name = format!("{role} {}", param.name);
        let array = Array::temporary(&*name, self.type_of(param), own, Space::Host);
        let array = self.new_array(Array { origin: Origin::Param, ..array });
        let kind = ParamKind::Array { array, shape, writable };
        self.signature.params.push(Param { name: name.into(), kind });
        array
    }
}
