//! Operations on tensors that upstream does not bufferize, written as each element of their result.

#![allow(unsafe_code)]

use mlir_sys::*;

use super::mlir::{borrowed, printed, string};

/// A ranked tensor type.
struct Tensor {
    text: String,
    element: String,
    /// Whether each extent is dynamic.
    open: Vec<bool>,
}

/// How a packed tensor divides a plain one.
struct Packing {
    /// The plain axis that each outer axis of the packed tensor follows, and then each inner one.
    outer: Vec<usize>,
    inner: Vec<usize>,
}

/// The function that does what `op` does, if it is one of these.
///
/// # Safety
/// `op` must be live, and have passed the verifier.
pub unsafe fn replacement(op: MlirOperation) -> Option<String> {
    // SAFETY: the caller's promise. Each getter follows the test for its kind, or the verifier's.
    unsafe {
        let name = string(mlirIdentifierStr(mlirOperationGetName(op)));
        let tensor = |value| {
            let ty = Some(mlirValueGetType(value)).filter(|&ty| mlirTypeIsARankedTensor(ty))?;
            let open = (0..mlirShapedTypeGetRank(ty))
                .map(|axis| mlirShapedTypeIsDynamicDim(ty, axis as isize));
            let element = printed(mlirShapedTypeGetElementType(ty), mlirTypePrint);
            Some(Tensor { text: printed(ty, mlirTypePrint), element, open: open.collect() })
        };
        let list = |name: &str| {
            let found = mlirOperationGetAttributeByName(op, borrowed(name.as_bytes()));
            let count = if found.ptr.is_null() { 0 } else { mlirDenseArrayGetNumElements(found) };
            Vec::from_iter((0..count).map(|at| mlirDenseI64ArrayGetElement(found, at) as usize))
        };
        let is_known = ["builtin.unrealized_conversion_cast", "linalg.pack", "linalg.unpack"]
            .contains(&&*name);
        let operands = mlirOperationGetNumOperands(op);
        (is_known && operands > 0 && mlirOperationGetNumResults(op) == 1).then_some(())?;
        let (from, to) =
            (tensor(mlirOperationGetOperand(op, 0))?, tensor(mlirOperationGetResult(op, 0))?);
        let packing = |rank| {
            let outer = Some(list("outer_dims_perm")).filter(|it| !it.is_empty());
            Packing {
                outer: outer.unwrap_or_else(|| (0..rank).collect()),
                inner: list("inner_dims_pos"),
            }
        };
        match &*name {
            "linalg.unpack" => Some(unpack(&from, &to, &packing(to.open.len()))),
            "linalg.pack" => {
                let sizes = mlirOperationGetAttributeByName(op, borrowed(b"operandSegmentSizes"));
                Some(pack(
                    &from,
                    &to,
                    &packing(from.open.len()),
                    mlirDenseI32ArrayGetElement(sizes, 2) == 1,
                ))
            }
            _ => {
                let shape = |it: &Tensor| {
                    it.text.strip_suffix(&format!("{}>", it.element)).map(String::from)
                };
                (operands == 1 && shape(&from)? == shape(&to)?).then(|| cast(&from, &to))
            }
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

/// Defines `%name.0` and so on as the extents of `%name`.
fn extents(name: &str, of: &Tensor) -> String {
    let extent = |axis| {
        format!(
            "%{name}.axis{axis} = arith.constant {axis} : index\n\
             %{name}.{axis} = tensor.dim %{name}, %{name}.axis{axis} : {}\n",
            of.text
        )
    };
    (0..of.open.len()).map(extent).collect()
}

/// A function whose result has the extents of its parameter `like`. `element` defines `%element` from the
/// subscripts `%i0` and so on.
fn function(params: &str, [like, before]: [&str; 2], to: &Tensor, element: &str) -> String {
    let (rank, ty, scalar) = (to.open.len(), &to.text, &to.element);
    let open = list((0..rank).filter(|&axis| to.open[axis]).map(|axis| format!("%{like}.{axis}")));
    let (axes, kinds) = (
        list((0..rank).map(|axis| format!("d{axis}"))),
        list((0..rank).map(|_| "\"parallel\"".into())),
    );
    let subscripts: String =
        (0..rank).map(|axis| format!("%i{axis} = linalg.index {axis} : index\n")).collect();
    format!(
        "func.func private @replacement({params}) -> {ty} {{
           {before}
           %empty = tensor.empty({open}) : {ty}
           %result = linalg.generic {{indexing_maps = [affine_map<({axes}) -> ({axes})>], iterator_types = [{kinds}]}}
               outs(%empty : {ty}) {{
           ^bb0(%unused: {scalar}):
             {subscripts}{element}
             linalg.yield %element : {scalar}
           }} -> {ty}
           return %result : {ty}
         }}"
    )
}

/// The importer takes the scalar cast between integers of one width.
fn cast(from: &Tensor, to: &Tensor) -> String {
    let subscripts = list((0..from.open.len()).map(|axis| format!("%i{axis}")));
    let element = format!(
        "%old = tensor.extract %from[{subscripts}] : {}
         %element = builtin.unrealized_conversion_cast %old : {} to {}",
        from.text, from.element, to.element
    );
    function(&format!("%from: {}", from.text), ["from", &extents("from", from)], to, &element)
}

fn pack(from: &Tensor, to: &Tensor, packing: &Packing, is_padded: bool) -> String {
    let (rank, mut element) = (from.open.len(), String::from("%inside0 = arith.constant true\n"));
    for (position, &axis) in packing.outer.iter().enumerate() {
        element += &match packing.inner.iter().position(|&it| it == axis).map(|it| rank + it) {
            Some(inner) => format!(
                "%start{axis} = arith.muli %i{position}, %to.{inner} : index
                 %at{axis} = arith.addi %start{axis}, %i{inner} : index\n"
            ),
            None => format!("%at{axis} = affine.apply affine_map<(d) -> (d)>(%i{position})\n"),
        };
        element += &format!(
            "%fits{axis} = arith.cmpi slt, %at{axis}, %from.{axis} : index
             %inside{} = arith.andi %inside{position}, %fits{axis} : i1\n",
            position + 1
        );
    }
    let (scalar, subscripts) = (&to.element, list((0..rank).map(|axis| format!("%at{axis}"))));
    let (mut params, extract) = (
        format!("%from: {}, %to: {}", from.text, to.text),
        format!("tensor.extract %from[{subscripts}] : {}", from.text),
    );
    if is_padded {
        params += &format!(", %padding: {scalar}");
        element += &format!(
            "%element = scf.if %inside{rank} -> {scalar} {{
               %found = {extract}
               scf.yield %found : {scalar}
             }} else {{
               scf.yield %padding : {scalar}
             }}"
        );
    } else {
        element += &format!("%element = {extract}");
    }
    function(&params, ["to", &(extents("from", from) + &extents("to", to))], to, &element)
}

fn unpack(from: &Tensor, to: &Tensor, packing: &Packing) -> String {
    let (rank, mut element) = (to.open.len(), String::new());
    for (position, axis) in packing.inner.iter().enumerate() {
        let tile = format!("%from.{}", rank + position);
        element += &format!(
            "%outer{axis} = arith.divui %i{axis}, {tile} : index
             %inner{axis} = arith.remui %i{axis}, {tile} : index\n"
        );
    }
    let outer = packing
        .outer
        .iter()
        .map(|axis| format!("%{}{axis}", if packing.inner.contains(axis) { "outer" } else { "i" }));
    let subscripts = list(outer.chain(packing.inner.iter().map(|axis| format!("%inner{axis}"))));
    element += &format!("%element = tensor.extract %from[{subscripts}] : {}", from.text);
    let params = format!("%from: {}, %to: {}", from.text, to.text);
    function(&params, ["to", &(extents("from", from) + &extents("to", to))], to, &element)
}
