//! Turns the filters on the command line into the names of rows.

use anyhow::{Result, ensure};

use crate::catalogue::Workload;
use crate::polybench::Table;
use crate::programs::{Part, Program};
use crate::{cpu, runtime};

/// Without filters: all that suits the machine.
pub fn names(
    filters: &[String],
    workloads: &[Workload],
    has_gpu: bool,
    small: bool,
) -> Result<Vec<&'static str>> {
    let mut on_gpu: Vec<_> = workloads.iter().map(|each| each.name).chain(runtime::NAMES).collect();
    on_gpu.extend(Table::Gpu.names().chain(Table::Torch.names()));
    let all: Vec<_> = on_gpu.iter().copied().chain(Table::Cpu.names()).chain([cpu::NAME]).collect();
    let usual = match (has_gpu, small) {
        (_, true) => all.clone(),
        (true, false) => on_gpu,
        (false, false) => vec![cpu::NAME],
    };
    if filters.is_empty() {
        return Ok(usual);
    }

    let mut names = Vec::new();
    for filter in filters {
        let known = matching(filter, workloads, &all);
        ensure!(!known.is_empty(), "no workload matches `{filter}`; there are {}", all.join(", "));
        let asks_for_cpu = filter == "polybench_cpu" || filter.starts_with("cpu:");
        let runs = |name: &&str| {
            usual.contains(name) || asks_for_cpu || (*name == cpu::NAME && name == filter)
        };
        let chosen: Vec<_> = known.into_iter().filter(runs).collect();
        ensure!(
            !chosen.is_empty() || has_gpu,
            "`{filter}` needs a GPU; --small runs it on the CPU at a tiny size"
        );
        ensure!(!chosen.is_empty(), "ask for a row on the CPU by its name");
        names.extend(chosen);
    }
    Ok(all.into_iter().filter(|name| names.contains(name)).collect())
}

fn matching(filter: &str, workloads: &[Workload], all: &[&'static str]) -> Vec<&'static str> {
    let group = |is_in: fn(&&Workload) -> bool| {
        workloads.iter().filter(is_in).map(|w| w.name).filter(|name| Program::of(name).is_none())
    };
    let part_of = |name: &str| Program::of(name).map(|(part, _)| part.name);
    let starts_variants = filter.len() > 1 && filter.ends_with('/');
    let all = all.iter().copied();
    match filter {
        "first" => group(|each| each.in_first_group).collect(),
        "base" => group(|each| each.variant.is_none()).collect(),
        "variants" => group(|each| each.variant.is_some()).collect(),
        "polybench" => Table::Gpu.names().chain(Table::Torch.names()).collect(),
        "polybench_cpu" => Table::Cpu.names().collect(),
        "runtime" => runtime::NAMES.into(),
        "programs" => all.filter(|name| part_of(name).is_some()).collect(),
        _ if Part::ALL.iter().any(|part| part.name == filter) => {
            all.filter(|name| part_of(name) == Some(filter)).collect()
        }
        _ if all.clone().any(|name| name == filter) => all.filter(|name| *name == filter).collect(),
        _ if starts_variants => all.filter(|name| name.starts_with(filter)).collect(),
        _ => all.filter(|name| name.contains(filter)).collect(),
    }
}
