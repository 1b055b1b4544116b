//! From the bytes of a file to a [`Module`] of loops.

mod convert;
mod mlir;
mod tensors;
mod text;
mod upgrade;

use nestrel_dsl::Result;

use self::mlir::{Complaint, Parsed};
use self::text::Text;
use super::entry::choose;
use super::tree::{Module, Operation, Ty};
use super::{MAX_MLIR_BYTES, MlirOptions};

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";
/// How often a file that MLIR rejects is mended and parsed again.
const MAX_MENDS: usize = 32;

const AFTER_LIFTING: &str = "canonicalize";
const LOWER_TOSA: &str = "inline,symbol-dce,func.func(tosa-optional-decompositions,canonicalize,\
    tosa-infer-shapes,tosa-make-broadcastable,tosa-to-scf,tosa-to-linalg-named,canonicalize,tosa-to-linalg,\
    tosa-to-arith{include-apply-rescale},tosa-to-tensor),canonicalize";
const LOWER_TENSORS: &str = "inline,symbol-dce,convert-elementwise-to-linalg,canonicalize,\
    func.func(linalg-fuse-elementwise-ops),canonicalize,\
    one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops \
    function-boundary-type-conversion=identity-layout-map},canonicalize,\
    convert-bufferization-to-memref";
const LOWER_LINALG: &str = "convert-linalg-to-loops";

pub fn read(source: &[u8], options: &MlirOptions) -> Result<Module> {
    if source.len() > MAX_MLIR_BYTES {
        return Err(options
            .refuse(None, format!("the file is over the limit of {} MiB", MAX_MLIR_BYTES >> 20)));
    }
    let refuse = |complaint: Complaint| options.refuse(complaint.line, complaint.message);
    let (mut parsed, text) = match source.starts_with(BYTECODE_MAGIC) {
        true => (Parsed::new(source).map_err(refuse)?, String::new()),
        false => Text::new(source).and_then(parse_text).map_err(refuse)?,
    };
    let mut module = convert::module(&parsed, text.is_empty());
    let (has_branches, pipeline) = needs(&module);
    if !pipeline.is_empty() {
        // Upstream's passes crash on a region that they know nothing about.
        let mut stranger = None;
        module.root.walk(&mut |op| {
            if stranger.is_none() && !op.regions.is_empty() && !parsed.knows(&op.name) {
                stranger = Some(op);
            }
        });
        if let Some(Operation { name, line, .. }) = stranger {
            let message = format!("`{name}` is not supported; lower it to linalg or to loops");
            return Err(options.refuse(Some(*line).filter(|&line| line > 0), message));
        }
        parsed.keep_only(choose(&module, options)?.name);
        if has_branches {
            parsed.lift_branches().map_err(refuse)?;
        }
        let mut has_tosa = false;
        module.root.walk(&mut |op| has_tosa |= op.dialect() == "tosa");
        if has_tosa {
            parsed.run(LOWER_TOSA).map_err(refuse)?;
        }
        parsed.replace_each(tensors::replacement).map_err(refuse)?;
        parsed.run(&pipeline).map_err(refuse)?;
        module = convert::module(&parsed, text.is_empty());
    }
    Ok(Module { text, ..module })
}

/// Leaves alone a file that MLIR accepts, and brings any other up to date.
fn parse_text(mut text: Text) -> Result<(Parsed, String), Complaint> {
    let mut mends = 0;
    loop {
        let source = text.restored();
        let complaint = match Parsed::new(source.as_bytes()) {
            Ok(parsed) => return Ok((parsed, source)),
            Err(complaint) => complaint,
        };
        match upgrade::mend(&text.code, &complaint, mends == 0) {
            Some(code) if mends < MAX_MENDS => text.code = code,
            _ => {
                let line = complaint.line.and_then(|line| text.code.lines().nth(line as usize - 1));
                let message =
                    line.and_then(super::producers::outdated).unwrap_or(complaint.message);
                return Err(Complaint { message, ..complaint });
            }
        }
        mends += 1;
    }
}

/// Whether `module` has branches to lift, and the upstream passes that it needs after that.
fn needs(module: &Module) -> (bool, String) {
    let is_tensor =
        |id: &usize| matches!(&*module.types[*id], Ty::Other(ty) if ty.starts_with("tensor<"));
    let (mut branches, mut tensors, mut linalg) = (false, false, false);
    let mut inspect = |op: &Operation| {
        branches |= matches!(&*op.name, "cf.br" | "cf.cond_br" | "cf.switch");
        tensors |=
            op.dialect() == "bufferization" || op.operands.iter().chain(&op.results).any(is_tensor);
        tensors |= op.regions.iter().flat_map(|region| &region.arguments).any(is_tensor);
        linalg |= op.dialect() == "linalg";
    };
    module.root.walk(&mut inspect);
    let stages =
        [(branches, AFTER_LIFTING), (tensors, LOWER_TENSORS), (tensors || linalg, LOWER_LINALG)];
    let needed: Vec<_> =
        stages.iter().filter(|(needed, _)| *needed).map(|(_, passes)| *passes).collect();
    (branches, needed.join(","))
}
