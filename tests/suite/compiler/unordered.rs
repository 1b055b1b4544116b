//! `#[unordered]` loops, held against what any interleaving has to give.

use std::collections::BTreeSet;

use nestrel::prelude::*;

use super::on_gpu;
use crate::runtime::refused;

gpu_kernel! {
    /// Gives how many of the keys differ.
    fn insert<N, T>(keys: &[u32; N], table: &mut [u32; T], counts: &mut [u16; T]) -> usize {
        let mut distinct = 0;
        #[unordered]
        for i in 0..N {
            let mut slot = keys[i] as usize * 31 % T;
            loop {
                match table[slot].compare_exchange(0, keys[i]) {
                    Ok(_) => {
                        distinct += 1;
                        break;
                    }
                    Err(found) if found == keys[i] => break,
                    Err(_) => slot = (slot + 1) % T,
                }
            }
            counts[slot] += 1;
        }
        distinct
    }

    fn root<N>(parent: &[u32; N], mut at: u32) -> u32 {
        while parent[at as usize] != at {
            at = parent[at as usize];
        }
        at
    }

    fn unite<E, N>(edges: &[u32; [E, 2]], parent: &mut [u32; N], roots: &mut [u32; N]) {
        #[unordered]
        for e in 0..E {
            loop {
                let (a, b) = (root(parent, edges[[e, 0]]), root(parent, edges[[e, 1]]));
                if a == b || parent[a.max(b) as usize].compare_exchange(a.max(b), a.min(b)).is_ok() {
                    break;
                }
            }
        }
        for v in 0..N {
            roots[v] = root(parent, v as u32);
        }
    }

    fn firsts<N, K>(key: &[u32; N], x: &[f32; N], seen: &mut [bool; K], least: &mut [f32; K], queue: &mut [u32; K]) -> usize {
        let mut tail = 0usize;
        #[unordered]
        for i in 0..N {
            let k = key[i] as usize;
            if x[i] < least[k] {
                least[k].fetch_min(x[i]);
            }
            if !std::mem::replace(&mut seen[k], true) {
                queue[tail.fetch_add(1)] = key[i];
            }
        }
        tail
    }

    fn tickets<N, K>(key: &[u32; N], next: &mut [u32; K], ticket: &mut [u32; N]) {
        for i in 0..N {
            ticket[i] = next[key[i] as usize].fetch_add(2);
        }
    }
}

const LONG: u32 = 50_000;

fn keys(below: u32) -> Vec<u32> {
    (0..LONG).map(|i| i.wrapping_mul(i) / 3 % below).collect()
}

device_tests! {
    fn a_hash_table(device) {
        let keys = Vec::from_iter(keys(3000).iter().map(|key| key + 1));
        let (mut table, mut counts) = (vec![0; 4001], vec![0; 4001]);
        assert_eq!(insert(device, &keys, &mut table, &mut counts)?, BTreeSet::from_iter(&keys).len());
        let mut expected = vec![0; 3001];
        keys.iter().for_each(|&key| expected[key as usize] += 1);
        assert!(table.iter().zip(&counts).all(|(&key, &count)| expected[key as usize] == count));
    }

    fn union_and_find(device) {
        let edges = Vec::from_iter((7..LONG).rev().map(|v| [v, v / 14 * 7 + v % 7]));
        let (mut parent, mut roots) = (Vec::from_iter(0..LONG), vec![0; LONG as usize]);
        unite(device, &edges, &mut parent, &mut roots)?;
        assert!(roots.iter().zip(0..).all(|(&root, v)| root == v % 7));
    }

    fn each_update_is_indivisible(device) {
        let (mut key, x) = (keys(500), Vec::from_iter((0..LONG).map(|i| (i * 7919 % 10_007) as f32)));
        let (mut least, mut queue) = (vec![1e9; 500], vec![0; 500]);
        let count = firsts(device, &key, &x, &mut vec![false; 500], &mut least, &mut queue)?;
        queue[..count].sort();
        assert!(queue[..count].iter().eq(BTreeSet::from_iter(&key)));
        let mut expected = vec![1e9f32; 500];
        key.iter().zip(&x).for_each(|(&k, &x)| expected[k as usize] = x.min(expected[k as usize]));
        assert!(least == expected);
        key[40_000] = 500;
        refused(firsts(device, &key, &x, &mut vec![false; 500], &mut least, &mut queue), ErrorKind::OutOfBounds, &["index 500"]);
    }

    fn without_the_attribute_updates_keep_their_order(device) {
        let (key, mut ticket, mut next) = (keys(9), vec![0; LONG as usize], [0; 9]);
        tickets(device, &key, &mut [0; 9], &mut ticket)?;
        assert!(key.iter().zip(ticket).all(|(&k, found)| found == std::mem::replace(&mut next[k as usize], found + 2)));
    }
}

host_tests! {
    fn they_run_in_parallel() {
        for kernel in [insert::kernel(), unite::kernel(), firsts::kernel()] {
            let explanation = on_gpu(&kernel, &Vec::from_iter(kernel.program()?.signature.integers().map(|it| (it.0, 1 << 20))))?;
            assert!(explanation.parallel_share() > 0.9, "{explanation}");
        }
    }
}
