//! Writes out the iterations of a loop.

use nestrel_dsl::ir::*;

use super::{Renaming, Writer};

/// Appends `count` iterations of `each`, from `first` on.
pub fn copies(each: &Loop, first: Index, count: i128, out: &mut Writer<'_>) {
    for step in 0..count {
        Renaming::of(each.var, &first + step).copy(&each.body, out.program, out.block);
    }
}

/// Appends `each` as a loop that runs `factor` iterations at a time, and one for the rest.
pub fn by(each: &Loop, factor: i128, out: &mut Writer<'_>) {
    let whole = each.count.floor_div(&factor.into());
    out.repeat(&each.name, whole.clone(), each.mapping, |out, step| {
        copies(each, step * factor, factor, out)
    });
    if each.count.exact_div(&factor.into()).is_none() {
        let done = whole.maximum(&Index::ZERO) * factor;
        out.repeat(&each.name, &each.count - &done, Mapping::Serial, |out, step| {
            copies(each, done + step, 1, out)
        });
    }
}
