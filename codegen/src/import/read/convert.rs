//! Copies a parsed module out of MLIR.
//!
//! Every handle here comes from the module that [`Converter`] borrows, so it is live, and every
//! getter follows the test for the kind of type, attribute or expression that it needs.

#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;

use mlir_sys::*;
use nestrel_dsl::ir::{Index, MAX_COUNT, Type};
use rustc_hash::FxHashMap;

use super::mlir::{Parsed, operations, position, printed, quoted, string};
use crate::import::tree::*;

/// The most lanes of a vector, each of which becomes a scalar.
const MAX_LANES: i128 = 4096;
/// The most atoms in an affine expression; a remainder doubles those of its dividend.
const MAX_ATOMS: usize = 4096;

pub fn module(parsed: &Parsed, is_bytecode: bool) -> Module {
    let (values, types, known_types, resources) = Default::default();
    let mut converter = Converter { parsed, is_bytecode, values, types, known_types, resources };
    let root = converter.operation(parsed.root());
    Module { root, types: converter.types, text: String::new() }
}

struct Converter<'p> {
    parsed: &'p Parsed,
    is_bytecode: bool,
    values: FxHashMap<*const c_void, Id>,
    types: Vec<Rc<Ty>>,
    known_types: FxHashMap<*const c_void, Rc<Ty>>,
    resources: OnceCell<FxHashMap<String, Arc<[u8]>>>,
}

impl Converter<'_> {
    fn operation(&mut self, op: MlirOperation) -> Operation {
        // SAFETY: see the top of the file.
        unsafe {
            let (file, line, column) = position(mlirOperationGetLocation(op)).unwrap_or_default();
            let attributes = (0..mlirOperationGetNumAttributes(op)).map(|at| {
                let MlirNamedAttribute { name, attribute } = mlirOperationGetAttribute(op, at);
                (string(mlirIdentifierStr(name)), self.attribute(attribute))
            });
            Operation {
                attributes: attributes.collect(),
                name: string(mlirIdentifierStr(mlirOperationGetName(op))),
                file: (self.is_bytecode && !file.is_empty()).then(|| file.into()),
                line,
                column,
                operands: (0..mlirOperationGetNumOperands(op))
                    .map(|at| self.value(mlirOperationGetOperand(op, at)))
                    .collect(),
                results: (0..mlirOperationGetNumResults(op))
                    .map(|at| self.value(mlirOperationGetResult(op, at)))
                    .collect(),
                regions: (0..mlirOperationGetNumRegions(op))
                    .map(|at| self.region(mlirOperationGetRegion(op, at)))
                    .collect(),
            }
        }
    }

    fn region(&mut self, from: MlirRegion) -> Region {
        let mut region = Region::default();
        // SAFETY: see the top of the file.
        unsafe {
            let mut block = mlirRegionGetFirstBlock(from);
            if !block.ptr.is_null() {
                let arguments = 0..mlirBlockGetNumArguments(block);
                region.arguments =
                    arguments.map(|at| self.value(mlirBlockGetArgument(block, at))).collect();
            }
            while !block.ptr.is_null() {
                region
                    .operations
                    .extend(operations(block).into_iter().map(|op| self.operation(op)));
                block = mlirBlockGetNextInRegion(block);
            }
        }
        region
    }

    fn value(&mut self, value: MlirValue) -> Id {
        let id = *self.values.entry(value.ptr).or_insert(self.types.len());
        if id == self.types.len() {
            // SAFETY: see the top of the file.
            let ty = self.ty(unsafe { mlirValueGetType(value) });
            self.types.push(ty);
        }
        id
    }

    fn ty(&mut self, ty: MlirType) -> Rc<Ty> {
        // SAFETY: see the top of the file.
        let other = || match unsafe { printed(ty, mlirTypePrint) } {
            text if text == "!gpu.async.token" || text.starts_with("!async.") => Ty::Token,
            text => Ty::Other(quoted(text)),
        };
        Rc::clone(
            self.known_types
                .entry(ty.ptr)
                .or_insert_with(|| supported(ty).unwrap_or_else(other).into()),
        )
    }

    fn attribute(&mut self, attribute: MlirAttribute) -> Attribute {
        // SAFETY: see the top of the file.
        self.supported_attribute(attribute).unwrap_or_else(|| {
            Attribute::Other(quoted(unsafe { printed(attribute, mlirAttributePrint) }))
        })
    }

    fn supported_attribute(&mut self, from: MlirAttribute) -> Option<Attribute> {
        // SAFETY: see the top of the file.
        unsafe {
            let literal = || printed(from, mlirAttributePrint).split(' ').next().map(String::from);
            let array = || 0..mlirDenseArrayGetNumElements(from);
            Some(if mlirAttributeIsABool(from) {
                Attribute::Int(mlirBoolAttrGetValue(from).into())
            } else if mlirAttributeIsAInteger(from) {
                Attribute::Int(literal()?.parse().ok()?)
            } else if mlirAttributeIsAFloat(from) {
                let value = mlirFloatAttrGetValueDouble(from);
                let bits = || u64::from_str_radix(literal()?.strip_prefix("0x")?, 16).ok();
                Attribute::Float(value, if value.is_nan() { bits() } else { None })
            } else if mlirAttributeIsAString(from) {
                Attribute::Text(string(mlirStringAttrGetValue(from)))
            } else if mlirAttributeIsASymbolRef(from) {
                let nested = (0..mlirSymbolRefAttrGetNumNestedReferences(from))
                    .map(|at| mlirSymbolRefAttrGetNestedReference(from, at));
                Attribute::Symbol(
                    [from]
                        .into_iter()
                        .chain(nested)
                        .map(|part| string(mlirSymbolRefAttrGetRootReference(part)))
                        .collect(),
                )
            } else if mlirAttributeIsADenseI32Array(from) {
                Attribute::Ints(
                    array().map(|at| Some(mlirDenseI32ArrayGetElement(from, at).into())).collect(),
                )
            } else if mlirAttributeIsADenseI64Array(from) {
                Attribute::Ints(
                    array().map(|at| fixed(mlirDenseI64ArrayGetElement(from, at))).collect(),
                )
            } else if mlirAttributeIsAArray(from) {
                let items = 0..mlirArrayAttrGetNumElements(from);
                Attribute::List(
                    items.map(|at| self.attribute(mlirArrayAttrGetElement(from, at))).collect(),
                )
            } else if mlirAttributeIsAAffineMap(from) {
                let map = mlirAffineMapAttrGetValue(from);
                let result =
                    |at| expression(mlirAffineMapGetResult(map, at), mlirAffineMapGetNumDims(map));
                let results =
                    (0..mlirAffineMapGetNumResults(map)).map(result).collect::<Option<_>>()?;
                Attribute::Map { inputs: mlirAffineMapGetNumInputs(map) as usize, results }
            } else if mlirAttributeIsAIntegerSet(from) {
                let set = mlirIntegerSetAttrGetValue(from);
                let constraint = |at| {
                    let index = expression(
                        mlirIntegerSetGetConstraint(set, at),
                        mlirIntegerSetGetNumDims(set),
                    )?;
                    Some((index, mlirIntegerSetIsConstraintEq(set, at)))
                };
                Attribute::Set(
                    (0..mlirIntegerSetGetNumConstraints(set))
                        .map(constraint)
                        .collect::<Option<_>>()?,
                )
            } else if mlirAttributeIsADenseElements(from) {
                Attribute::Elements(elements(from)?)
            } else if mlirAttributeIsADenseResourceElements(from) {
                let text = printed(from, mlirAttributePrint);
                let name = text.split_once('<')?.1.split_once("> : ")?.0;
                match self.resources.get_or_init(|| resources(self.parsed)).get(name) {
                    Some(bytes) => Attribute::Elements(Arc::clone(bytes)),
                    None => Attribute::Missing(name.into()),
                }
            } else {
                return None;
            })
        }
    }
}

/// `None` for MLIR's mark of a dynamic size, stride or offset.
fn fixed(value: i64) -> Option<i128> {
    (value != i64::MIN).then_some(value.into())
}

fn supported(ty: MlirType) -> Option<Ty> {
    // SAFETY: see the top of the file.
    unsafe {
        let floats = [
            (mlirTypeIsAF16(ty), Type::F16),
            (mlirTypeIsABF16(ty), Type::BF16),
            (mlirTypeIsAF32(ty), Type::F32),
            (mlirTypeIsAF64(ty), Type::F64),
        ];
        let element = || {
            supported(mlirShapedTypeGetElementType(ty))
                .filter(|ty| matches!(ty, Ty::Scalar(_) | Ty::Index))
        };
        let shape = || {
            (0..mlirShapedTypeGetRank(ty) as isize)
                .map(|axis| fixed(mlirShapedTypeGetDimSize(ty, axis)))
        };
        let count = || {
            shape().fold(1i128, |count, extent| count.saturating_mul(extent.unwrap_or(1).max(1)))
        };
        Some(if let Some((_, float)) = floats.into_iter().find(|(is, _)| *is) {
            Ty::Scalar(float)
        } else if mlirTypeIsAIndex(ty) {
            Ty::Index
        } else if mlirTypeIsAInteger(ty) {
            match (mlirIntegerTypeGetWidth(ty), mlirIntegerTypeIsUnsigned(ty)) {
                (bits @ 65..=128, false) => Ty::Wide(bits),
                (bits, unsigned) => {
                    Ty::Scalar(crate::import::value::integer_type(bits, !unsigned)?)
                }
            }
        } else if mlirTypeIsAVector(ty) && !mlirVectorTypeIsScalable(ty) && count() <= MAX_LANES {
            Ty::Vector(shape().flatten().map(|extent| extent as usize).collect(), element()?.into())
        } else if mlirTypeIsAUnrankedMemRef(ty) {
            Ty::Unranked
        } else if mlirTypeIsAMemRef(ty) && count() <= MAX_COUNT {
            let (mut strides, mut offset) = (vec![0; shape().len()], 0);
            let layout = if mlirAffineMapIsIdentity(mlirMemRefTypeGetAffineMap(ty)) {
                Layout::Identity
            } else if mlirMemRefTypeGetStridesAndOffset(ty, strides.as_mut_ptr(), &raw mut offset)
                .value
                != 0
            {
                Layout::Strided {
                    strides: strides.into_iter().map(fixed).collect(),
                    offset: fixed(offset),
                }
            } else {
                Layout::Other
            };
            let space = mlirMemRefTypeGetMemorySpace(ty);
            let space = if space.ptr.is_null() {
                String::new()
            } else {
                printed(space, mlirAttributePrint)
            };
            let in_workgroup =
                space.contains("workgroup") || space.contains("shared") || space.starts_with("3 ");
            Ty::Memref(MemrefType {
                element: element()?.machine()?,
                shape: shape().collect(),
                layout,
                in_workgroup,
            })
        } else {
            return None;
        })
    }
}

fn expression(from: MlirAffineExpr, dimensions: isize) -> Option<Index> {
    // SAFETY: see the top of the file.
    unsafe {
        if mlirAffineExprIsAConstant(from) {
            return Some(i128::from(mlirAffineConstantExprGetValue(from)).into());
        } else if mlirAffineExprIsADim(from) {
            return Some(input(mlirAffineDimExprGetPosition(from) as usize).into());
        } else if mlirAffineExprIsASymbol(from) {
            return Some(
                input((dimensions + mlirAffineSymbolExprGetPosition(from)) as usize).into(),
            );
        }
        let left = expression(mlirAffineBinaryOpExprGetLHS(from), dimensions)?;
        let right = expression(mlirAffineBinaryOpExprGetRHS(from), dimensions)?;
        let index = if mlirAffineExprIsAAdd(from) {
            left + right
        } else if left.size() * right.size() > MAX_ATOMS {
            return None;
        } else if mlirAffineExprIsAMul(from) {
            left * right
        } else if right.as_constant().is_some_and(|divisor| divisor < 1) {
            return None;
        } else if mlirAffineExprIsAMod(from) {
            left.floor_mod(&right)
        } else if mlirAffineExprIsAFloorDiv(from) {
            left.floor_div(&right)
        } else {
            left.ceil_div(&right)
        };
        (index.size() <= MAX_ATOMS).then_some(index)
    }
}

fn elements(from: MlirAttribute) -> Option<Arc<[u8]>> {
    // SAFETY: see the top of the file. The raw data holds each stored element at its own width.
    unsafe {
        let Some(ty @ (Ty::Scalar(_) | Ty::Index)) =
            supported(mlirShapedTypeGetElementType(mlirAttributeGetType(from)))
        else {
            return None;
        };
        let count = if mlirDenseElementsAttrIsSplat(from) {
            1
        } else {
            mlirElementsAttrGetNumElements(from) as usize
        };
        Some(match ty.machine()? {
            _ if count == 0 => Arc::new([]),
            Type::Bool => (0..count)
                .map(|at| mlirDenseElementsAttrGetBoolValue(from, at as isize).into())
                .collect(),
            ty => std::slice::from_raw_parts(
                mlirDenseElementsAttrGetRawData(from).cast(),
                count * ty.bytes(),
            )
            .into(),
        })
    }
}

/// The module's resources by name. They are read from its printed form, since the C API's getters
/// crash on one that is missing, and lack half precision.
fn resources(parsed: &Parsed) -> FxHashMap<String, Arc<[u8]>> {
    // SAFETY: the module is live.
    let text = unsafe { printed(parsed.root(), mlirOperationPrint) };
    let section = text.rsplit_once("\n{-#").map_or("", |(_, section)| section);
    let resource = |line: &str| {
        let (name, hex) = line.trim().rsplit_once(": \"0x")?;
        // The first four bytes give the alignment.
        let digits = hex.trim_end_matches(['"', ',']).as_bytes().get(8..)?.as_chunks::<2>().0;
        let byte = |pair: &[u8; 2]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        Some((name.to_string(), digits.iter().map(byte).collect::<Option<_>>()?))
    };
    section.lines().filter_map(resource).collect()
}
