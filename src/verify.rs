//! `NESTREL_VERIFY=1`: holds every call against the same call run in order.

use std::sync::LazyLock;

use nestrel_dsl::ir::{Mapping, ParamKind, StmtKind, walk};
use nestrel_dsl::reference::{self, Elements, MAX_ELEMENTS, Stop};
use nestrel_runtime::glue;

use crate::kernel::Shared;
use crate::{Arg, Device, Error, ErrorKind, Result, Results};

#[inline]
pub fn is_asked() -> bool {
    static ASKED: LazyLock<bool> = LazyLock::new(|| {
        std::env::var_os("NESTREL_VERIFY").is_some_and(|value| !value.is_empty() && value != "0")
    });
    *ASKED
}

#[cold]
pub fn call(kernel: &Shared, device: &Device, args: &mut [Arg<'_>]) -> Result<Results> {
    let (program, name) = (&kernel.program, &kernel.program.signature.name);
    let mismatch = |what: String| {
        Err(Error::new(ErrorKind::Mismatch, format!("{what}; this is a bug in Nestrel"))
            .at(&program.sites[0]))
    };
    let unverified =
        |why: &str| kernel.warn(&[format!("a call of `{name}` is not verified: {why}")]);
    let copy = |arg: &Arg<'_>| glue::elements_of(arg, device, MAX_ELEMENTS);

    let mut is_unordered = false;
    walk(
        &program.body,
        &mut |stmt| is_unordered |= matches!(&stmt.kind, StmtKind::For(each) if each.hints.mapping == Some(Mapping::Unordered)),
    );
    if is_unordered {
        unverified("an `#[unordered]` loop has more than one right result");
        return kernel.call(device, args);
    }
    kernel.caller.describe(device, args)?;
    let before = args.iter().map(copy).collect::<Result<Vec<_>>>();
    let outcome = kernel.call(device, args);
    let before = match before {
        Ok(before) => before,
        Err(error) => {
            unverified(&error.to_string());
            return outcome;
        }
    };
    let is_fault = |error: &Error| {
        use ErrorKind::*;
        matches!(error.kind(), Assertion | OutOfBounds | Arithmetic | Shape)
    };
    if outcome.as_ref().is_err_and(|error| !is_fault(error)) {
        return outcome;
    }
    match (reference::run(program, &before, u64::MAX), outcome) {
        (Ok(expected), Ok(results)) => {
            let params = program.signature.params.iter().zip(&*args);
            let written =
                params.filter(|it| matches!(it.0.kind, ParamKind::Array { writable: true, .. }));
            let mut found: Vec<Elements> =
                written.map(|(_, arg)| copy(arg)).collect::<Result<_>>()?;
            found.extend(glue::elements_in(&results));
            expected.first_difference(&found, program).map_or(Ok(results), mismatch)
        }
        (Ok(expected), Err(error)) if !expected.may_fault => {
            mismatch(format!("the call has no fault in order, but reports one ({error})"))
        }
        (Err(Stop::Fault(error)), Ok(_)) => {
            mismatch(format!("the call reports no fault, but has one in order ({error})"))
        }
        (Err(Stop::TooLarge), outcome) => {
            unverified(&format!("an array has more than {MAX_ELEMENTS} elements"));
            outcome
        }
        (Err(Stop::Invalid), outcome) => {
            unverified("it reads memory that nothing has written");
            outcome
        }
        (_, outcome) => outcome,
    }
}
