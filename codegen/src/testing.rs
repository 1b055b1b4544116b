//! Runs single passes on programs that are written as text.

use std::path::Path;

use nestrel_dsl::ir::*;
use nestrel_dsl::reference::{self, Elements, Stop};
use nestrel_dsl::{Layout, Result, Target};

use crate::Specialiser;
use crate::context::Context;
use crate::loops::parallelise;

type Pass = fn(&mut Program, &mut Context) -> Result<()>;

/// What the passes take each size to be, and what it is when the program runs.
const PLANNED: i128 = 4099;
const SMALL: i128 = 11;

/// The text of a program once its loops are classified and `passes` have run. After each it must
/// give the results that it gave at first, on whole numbers from 0 to 6.
pub fn after(text: &str, passes: &[Pass]) -> String {
    let mut program: Program = text.parse().unwrap();
    let (specialiser, sizes) = (Specialiser::new(&program), program.signature.sizes.len());
    let mut assumptions = specialiser.for_call(
        &vec![PLANNED; sizes],
        &vec![Layout::Aligned; program.signature.arrays().count()],
        0,
    );
    assumptions.ranges.iter_mut().for_each(|range| (range.min, range.max) = (SMALL, 2 * PLANNED));
    let mut context = Context::new(&Target::sm_90(), &assumptions);
    let arguments: Vec<_> =
        program.signature.arrays().map(|(array, _)| numbers(array, &program)).collect();
    let run = |program: &Program| match reference::run(program, &arguments, u64::MAX) {
        Ok(outputs) => {
            Some(outputs.arrays.into_iter().map(|it| it.1.bytes().to_vec()).collect::<Vec<_>>())
        }
        Err(Stop::Fault(_)) => None,
        Err(other) => panic!("{other:?} in\n{program}"),
    };
    let expected = run(&program);
    for pass in [parallelise::run as Pass].iter().chain(passes) {
        pass(&mut program, &mut context).unwrap();
        program.verify(Level::InOrder).unwrap();
        assert!(run(&program) == expected, "the results have changed in\n{program}");
    }
    program.to_string()
}

/// Asserts that the passes leave `mark` in the text, and that they do not with any one of the `misses`,
/// each of which replaces a piece of it.
pub fn only_where_right(text: &str, passes: &[Pass], mark: &str, misses: &[(&str, &str)]) {
    let found = after(text, passes);
    assert!(
        found.contains(mark) && !after(text, &[]).contains(mark),
        "no new `{mark}` in\n{found}"
    );
    for (from, to) in misses {
        assert!(text.contains(from), "there is no `{from}`");
        let found = after(&text.replace(from, to), passes);
        assert!(!found.contains(mark), "`{mark}` in\n{found}");
    }
}

fn numbers(id: ArrayId, program: &Program) -> Elements {
    let Array { ty, shape, .. } = &program[id];
    let shape: Vec<_> = shape.iter().map(|extent| extent.eval(&|_| SMALL) as usize).collect();
    let number = |at: usize| ((at * 7919 + id.0 as usize * 31) % 1013 % 7) as i128;
    let scalar = |at| {
        if ty.is_float() {
            Scalar::float(*ty, number(at) as f64)
        } else {
            Scalar::int(*ty, number(at))
        }
    };
    let bytes = (0..shape.iter().product())
        .flat_map(|at| scalar(at).bits.to_le_bytes().into_iter().take(ty.bytes()));
    Elements::new(*ty, shape, bytes.collect())
}

fn imports(path: &Path, found: &mut Vec<(String, String)>) {
    if path.is_dir() {
        let entries = path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        return entries
            .filter(|it| !it.file_stem().unwrap().eq("tests"))
            .for_each(|it| imports(&it, found));
    }
    let text = std::fs::read_to_string(path).unwrap();
    let paths = text.split("#[cfg(test)]\nmod tests {").next().unwrap().split("crate::").skip(1);
    let folders = paths.filter_map(|rest| rest.split(|it: char| !it.is_alphanumeric()).next());
    found.extend(folders.map(|folder| (path.display().to_string(), folder.into())));
}

#[test]
fn each_folder_imports_only_those_before_it() {
    let order =
        ["analysis", "edit", "prove", "loops", "raise", "plan", "lower", "host", "explain", "mlir"];
    for (position, folder) in order.iter().enumerate() {
        let mut found = Vec::new();
        imports(&Path::new("src").join(folder), &mut found);
        assert!(!found.is_empty());
        for (file, imported) in found {
            assert!(!order[position + 1..].contains(&&*imported), "{file} imports `{imported}`");
        }
    }
}
