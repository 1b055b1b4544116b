//! Many threads and many streams on one device.

use std::sync::Barrier;
use std::thread::scope;

use nestrel::ErrorKind::OutOfBounds;
use nestrel::prelude::*;
use rayon::prelude::*;

use super::kernels::{copy, fold_often, gather, saxpy};
use super::{ramp, refused};

gpu_kernel! {
    fn negate<N>(x: &mut [i32; N]) {
        for i in 0..N {
            x[i] = -x[i];
        }
    }
}

fn on_eight_threads(work: impl Fn(usize) -> nestrel::Result<()> + Sync) -> nestrel::Result<()> {
    let (start, work) = (&Barrier::new(8), &work);
    scope(|scope| {
        let run = |thread| move || (start.wait(), work(thread)).1;
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(run(thread))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// Long enough on a GPU that work which did not wait for it would overtake it.
fn slow_len(device: &Device) -> usize {
    if device.cudarc_stream().is_some() { 1 << 24 } else { 1 << 10 }
}

fn resident_kibibytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

/// Every seventh call faults, with an index that no other call has.
fn calls_on_eight_threads(device: &Device, each: usize) -> nestrel::Result<()> {
    let table = device.upload(&ramp(100))?;
    on_eight_threads(|thread| {
        for call in 0..each {
            let (good, bad) = ((call + thread) % 100, 1000 + call * 8 + thread);
            let mut y = [0.0; 2];
            if call % 7 == 3 {
                let outcome = gather(device, &table, &[good as u32, bad as u32], &mut y);
                refused(outcome, OutOfBounds, &[&format!("index {bad} ")]);
            } else {
                gather(device, &table, &[good as u32, 5], &mut y)?;
                assert_eq!(y, [good as f32, 5.0]);
            }
        }
        Ok(())
    })
}

device_tests! {
    /// Alone in a process, as below, it also holds the host's memory flat.
    fn a_hundred_thousand_calls_get_their_own_answers(device) {
        let device = device.new_stream()?;
        calls_on_eight_threads(&device, 500)?;
        let before = resident_kibibytes();
        calls_on_eight_threads(&device, 12_000)?;
        let usage = device.memory_use();
        assert!(usage.in_use == 0 && usage.idle <= 32 << 10, "{usage:?}");
        if let Some((before, after)) = before.zip(resident_kibibytes()) {
            println!("grew by {} KiB", after.saturating_sub(before));
        }
    }

    fn concurrent_first_calls_compile_once(device) {
        let device = device.new_stream()?;
        on_eight_threads(|thread| {
            let mut x = [thread as i32; 50];
            negate(&device, &mut x).map(|()| assert_eq!(x, [-(thread as i32); 50]))
        })?;
        assert_eq!(device.counters().compilations + device.counters().cache_hits, 1);
    }

    fn a_device_is_used_and_dropped_on_other_threads(device) {
        let device = device.new_stream()?;
        let threads: Vec<_> = (0..8)
            .map(|thread| {
                let (device, buffer) = (device.clone(), device.upload(&[thread as f32; 9]));
                std::thread::spawn(move || {
                    let mut buffer = buffer?;
                    fold_often(&device, 2, &mut buffer).and_then(|()| buffer.to_vec())
                })
            })
            .collect();
        drop(device);
        for (number, thread) in threads.into_iter().enumerate() {
            assert_eq!(thread.join().unwrap()?, [4.0 * number as f32; 9]);
        }
    }

    fn streams_follow_each_other_through_a_buffer(device) {
        let (first, second, len) = (device.new_stream()?, device.new_stream()?, slow_len(device));
        let (mut x, mut y) = (first.upload(&vec![1.0f32; len])?, first.zeros([len])?);
        for round in 1..=3 {
            fold_often(&first, 4, &mut x)?;
            saxpy(&second, 1.0, &x, &mut y)?;
            fold_often(&first, 1, &mut x)?;
            assert_eq!(y.slice(0, len - 1..)?.to_vec()?, [[16.0, 528.0, 16912.0][round - 1]]);
        }
    }

    fn more_streams_than_bits_share_a_buffer(device) {
        let streams = (0..80).map(|_| device.new_stream()).collect::<Result<Vec<_>, _>>()?;
        let (x, mut y) = (device.upload(&[1.0f32; 64])?, device.zeros([64])?);
        streams.iter().try_for_each(|stream| saxpy(stream, 1.0, &x, &mut y))?;
        assert_eq!(y.to_vec()?, [80.0; 64]);
    }

    fn a_dropped_buffer_is_not_reused_under_another_stream(device) {
        let (home, other, len) = (device.new_stream()?, device.new_stream()?, slow_len(device));
        let (x, mut y) = (home.upload(&vec![3.0f32; len])?, other.zeros([len])?);
        for _ in 0..2 {
            fold_often(&other, 20, &mut y)?;
            copy(&other, &x, &mut y)?;
        }
        drop(x);
        let reused = home.zeros::<f32, 1>([len])?;
        assert_eq!(home.counters().allocations, 1);
        assert!(y.to_vec()?.iter().all(|&y| y == 3.0));
        assert!(reused.to_vec()?.iter().all(|&x| x == 0.0));
    }

    fn writing_pinned_memory_waits_for_its_readers(device) {
        let (other, len) = (device.new_stream()?, slow_len(device));
        let (mut pinned, mut y) = (device.pinned::<f32, 1>([len])?, other.zeros([len])?);
        pinned.as_mut_slice()?.fill(3.0);
        fold_often(&other, 20, &mut y)?;
        y.copy_from(&pinned)?;
        pinned.as_mut_slice()?[len - 1] = -1.0;
        assert_eq!(y.slice(0, len - 1..)?.to_vec()?, [3.0]);
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn the_host_memory_of_many_calls_stays_flat(device) {
        let label = if device.cudarc_stream().is_some() { "cuda" } else { "cpu" };
        let test = "runtime::threads::a_hundred_thousand_calls_get_their_own_answers";
        let output = super::passed(super::child(&format!("{test}::{label}")).output());
        let growth = output.split_once("grew by ").and_then(|(_, rest)| rest.split(' ').next());
        assert!(growth.expect("the child reports").parse::<usize>()? < 4096, "{output}");
    }

    fn calls_and_replays_run_inside_a_rayon_pool(device) {
        let len = 1 << 19;
        let (x, mut y) = (device.upload(&vec![1.0f32; len])?, device.zeros([len])?);
        let graph = std::sync::Mutex::new(device.record(|| saxpy(device, 1.0, &x, &mut y))?);
        (0..32).into_par_iter().try_for_each(|job| {
            if job % 2 == 0 {
                return graph.lock().unwrap().replay();
            }
            let mut seen = device.zeros([len])?;
            copy(device, &y, &mut seen)?;
            let seen = seen.to_vec()?;
            assert!(seen.iter().all(|&value| value == seen[0]), "a replay was seen half done");
            Ok(())
        })?;
        assert_eq!(y.slice(0, ..1)?.to_vec()?, [16.0]);
    }
}
