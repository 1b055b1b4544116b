//! Divides the launches of a program into parts that are lowered at the same time.

use std::cmp::Reverse;
use std::num::NonZero;
use std::thread;

use nestrel_dsl::ir::*;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::STACK_BYTES;

/// It does not depend on the cores, so that a program compiles to the same bytes on every machine.
const MOST_PARTS: usize = 16;
/// Fewer statements than this take less time than `ptxas` needs to start.
const LEAST_STATEMENTS: usize = 100;

/// The names of the launches in each part, with the largest launch in the first.
pub fn divide(program: &Program) -> Vec<Vec<String>> {
    let mut launches = Vec::new();
    walk(&program.body, &mut |stmt| {
        if let StmtKind::Launch(launch) = &stmt.kind {
            let mut statements = 0;
            walk(&launch.body, &mut |_| statements += 1);
            launches.push((statements, launch.name.to_string()));
        }
    });
    balance(launches)
}

fn balance(mut launches: Vec<(usize, String)>) -> Vec<Vec<String>> {
    launches.sort_by_key(|&(statements, _)| Reverse(statements));
    let beside_largest: usize = launches.iter().skip(1).map(|(statements, _)| statements).sum();
    let count = (1 + beside_largest / LEAST_STATEMENTS).min(MOST_PARTS);
    let mut parts: Vec<(usize, Vec<String>)> = Vec::new();
    for (statements, name) in launches {
        // A launch that is too small for a part of its own joins one that is still too small.
        let has_room = parts.len() < count;
        match parts.iter_mut().min_by_key(|(total, _)| *total) {
            Some((total, names)) if !has_room || *total < LEAST_STATEMENTS => {
                *total += statements;
                names.push(name);
            }
            _ => parts.push((statements, vec![name])),
        }
    }
    parts.into_iter().map(|(_, names)| names).collect()
}

/// Does `work` for each item: on as many threads as there are cores for, or else on this one.
pub fn at_once<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = items.len().min(thread::available_parallelism().map_or(1, NonZero::get));
    let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    match (threads > 1).then(|| builder.build()) {
        Some(Ok(pool)) => pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
        _ => items.iter().map(work).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the launches in each part.
    fn parts(sizes: &[usize]) -> Vec<Vec<usize>> {
        let parts = balance(sizes.iter().map(|&size| (size, size.to_string())).collect());
        parts.iter().map(|names| names.iter().map(|name| name.parse().unwrap()).collect()).collect()
    }

    #[test]
    fn only_enough_work_gets_a_part() {
        assert_eq!(parts(&[]), [[0; 0]; 0]);
        assert_eq!(parts(&[5, 9000, 20]), [[9000, 20, 5]]);
        assert_eq!(parts(&[10, 20, 30, 40, 50]), [vec![50, 40, 30], vec![20, 10]]);
        assert_eq!(parts(&[60, 9000, 700, 50]), [vec![9000], vec![700], vec![60, 50]]);
    }

    #[test]
    fn many_launches_are_shared_evenly() {
        assert_eq!(parts(&[500; 3 * MOST_PARTS]), [[500; 3]; MOST_PARTS]);
    }

    #[test]
    fn results_keep_their_order() {
        let items: Vec<u32> = (0..1000).collect();
        assert_eq!(at_once(&items, |item| item + 1), (1..=1000).collect::<Vec<_>>());
    }
}
