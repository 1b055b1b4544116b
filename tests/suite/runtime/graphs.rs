//! Recording and replaying.

use nestrel::ErrorKind::{OutOfBounds, Shape, WrongDevice};
use nestrel::prelude::*;

use super::kernels::{copy, fold, gather, saxpy, squares, sum};
use super::{ramp, refused};

gpu_kernel! {
    fn add_root<N>(square: f32, y: &mut [f32; N]) {
        let mut root = 0.0f32;
        while root * root < square {
            root += 1.0;
        }
        for i in 0..N {
            y[i] += root;
        }
    }
}

const LEN: usize = 1 << 15;

gpu_kernel! {
    fn up_to_a_position<S, N>(at: &[u32; 1], table: &[f32; [S, N]], y: &mut [f32; N], sums: &mut [f32; N]) {
        let position = at[0] as usize;
        let row = &table[position];
        for i in 0..N {
            y[i] = row[i];
        }
        for i in 0..N {
            sums[i] = 0.0;
            for t in 0..position + 1 {
                sums[i] += table[[t, i]];
            }
        }
    }

    fn count_the_first<N>(count: &[u32; 1], y: &mut [f32; N]) {
        for i in 0..count[0] as usize {
            y[i] += 1.0;
        }
    }
}

device_tests! {
    fn a_replay_uses_what_its_buffers_hold_then(device) {
        let device = device.new_stream()?;
        let (mut x, mut y) = (device.upload(&vec![1.0f32; LEN])?, device.zeros([LEN])?);
        let mut graph = device.record(|| {
            saxpy(&device, 2.0, &x, &mut y)?;
            (0..2).try_for_each(|_| fold(&device, &mut y))
        })?;
        assert!(y.to_vec()? == [0.0; LEN], "recording runs nothing");
        let before = device.counters();
        graph.replay()?;
        let replay = device.counters().since(&before);
        assert_eq!((replay.launches, replay.waits, replay.allocations), (5, 0, 0));
        assert!(y.to_vec()? == [8.0; LEN]);
        x.copy_from(&vec![10.0; LEN])?;
        graph.replay()?;
        assert!(y.to_vec()? == [112.0; LEN]);
        let profile = device.profile(|| graph.replay())?;
        assert_eq!(profile.launches.iter().map(|launch| launch.runs).sum::<u64>(), 5);
    }

    fn a_graph_keeps_its_memory_to_itself(device) {
        let device = device.new_stream()?;
        let (x, mut y) = (device.upload(&vec![1.0f32; LEN])?, device.zeros([LEN])?);
        let mut graph =
            device.record(|| copy(&device, &x, &mut y).and_then(|()| fold(&device, &mut y)))?;
        drop(x);
        let others = [device.upload(&vec![7.0f32; LEN])?, device.upload(&vec![7.0f32; LEN])?];
        graph.replay()?;
        assert!(y.to_vec()? == [2.0; LEN]);
        assert!(others[0].to_vec()? == [7.0; LEN] && others[1].to_vec()? == [7.0; LEN]);
        drop((graph, others, y));
        assert_eq!(device.memory_use().in_use, 0);
    }

    fn copies_zeros_tables_and_host_values_are_recorded(device) {
        let mut y = device.zeros::<f32, 2>([3, 4])?;
        let mut graph = device.record(|| {
            let (mut scratch, mut table) = (device.zeros([6])?, device.zeros([6])?);
            squares(device, &mut table)?;
            saxpy(device, 1.0, &table, &mut scratch)?;
            add_root(device, 100.0, &mut scratch)?;
            table.copy_from(&scratch)?;
            y.slice_mut(1, 1..3)?.copy_from(&table.shaped([3, 2])?)
        })?;
        for _ in 0..2 {
            graph.replay()?;
            assert_eq!(y.to_vec()?, [0., 10., 11., 0., 0., 14., 19., 0., 0., 26., 35., 0.]);
        }
        device.record(|| Ok(()))?.replay()?;
    }

    fn a_replay_reports_its_faults(device) {
        let (table, mut at) = (device.upload(&ramp(10))?, device.upload(&[3u32, 77])?);
        let sound = device.upload(&[1u32, 2])?;
        let (mut y, mut z) = (device.zeros([2])?, device.zeros([2])?);
        let mut graph = device.record(|| {
            gather(device, &table, &at, &mut y)?;
            gather(device, &table, &sound, &mut z)
        })?;
        refused(graph.replay(), OutOfBounds, &["`gather`", "index 77"]);
        at.copy_from(&[3, 7])?;
        graph.replay()?;
        assert_eq!([y.to_vec()?, z.to_vec()?], [[3.0, 7.0], [1.0, 2.0]]);
    }

    fn a_position_in_a_buffer_is_recorded(device) {
        let device = device.new_stream()?;
        let (table, mut at) = (device.upload(&ramp(20 * 9000).shaped([20, 9000])?)?, device.upload(&[3u32])?);
        let (mut y, mut sums) = (device.zeros([9000])?, device.zeros([9000])?);
        let mut graph = device.record(|| up_to_a_position(&device, &at, &table, &mut y, &mut sums))?;
        for position in [3, 20, 0, u32::MAX, 19] {
            at.copy_from(&[position])?;
            if position >= 20 {
                refused(graph.replay(), OutOfBounds, &["`up_to_a_position`", &format!("index {position}")]);
                continue;
            }
            graph.replay()?;
            let column = |row: u32| ((row * 9000 + 8999) % 1021) as f32;
            assert_eq!((y.to_vec()?[8999], sums.to_vec()?[8999]), (column(position), (0..=position).map(column).sum()));
        }
    }

    fn a_count_in_a_buffer_is_recorded(device) {
        let device = device.new_stream()?;
        let (mut count, mut y) = (device.upload(&[3u32])?, device.zeros([90_000])?);
        let mut graph = device.record(|| count_the_first(&device, &count, &mut y))?;
        for length in [5, 0, 90_000, 70_000] {
            count.copy_from(&[length])?;
            graph.replay()?;
        }
        let y = y.to_vec()?;
        assert_eq!([y[4], y[5], y[69_999], y[70_000]], [3.0, 2.0, 2.0, 1.0]);
        count.copy_from(&[90_001])?;
        refused(graph.replay(), OutOfBounds, &["index 90000"]);
    }

    fn deferred_faults_come_at_synchronize(device) {
        let device = device.new_stream()?;
        let (table, mut y) = (device.upload(&ramp(10))?, device.zeros([2])?);
        let [sound, first, second] = [3u32, 77, 88].map(|at| device.upload(&[1, at]));
        let (sound, first, second) = (sound?, first?, second?);
        let mut graph = device.record(|| gather(&device, &table, &second, &mut y))?;
        device.defer_faults(true);
        let waits = device.counters().waits;
        [&sound, &first, &second, &sound].iter().try_for_each(|&at| gather(&device, &table, at, &mut y))?;
        graph.replay()?;
        assert_eq!(device.counters().waits, waits);
        refused(device.synchronize(), OutOfBounds, &["index 77"]);
        device.synchronize()?;

        graph.replay()?;
        (0..5000).try_for_each(|_| gather(&device, &table, &sound, &mut y))?;
        refused(gather(&device, &table, &[1, 99], &mut y), OutOfBounds, &["index 99"]);
        refused(device.synchronize(), OutOfBounds, &["index 88"]);
        device.defer_faults(false);
        refused(gather(&device, &table, &first, &mut y), OutOfBounds, &["index 77"]);
    }

    fn what_needs_the_host_is_not_recorded(device) {
        let device = device.new_stream()?;
        let (mut y, managed) = (device.zeros([2])?, device.managed([2])?);
        let other = Device::simulator_of(&Target::sm_75())?;
        let mut foreign = other.zeros([2])?;
        let refuses = |work: &mut dyn FnMut() -> nestrel::Result<()>, words| {
            refused(device.record(work), WrongDevice, &["a recording cannot", words]);
        };
        refuses(&mut || copy(&device, &[1.0; 2], &mut y), "not a `DeviceBuffer`");
        refuses(&mut || copy(&device, &managed, &mut y), "not a `DeviceBuffer`");
        refuses(&mut || sum(&device, &y).map(drop), "return a result");
        refuses(&mut || y.to_vec().map(drop), "not a `DeviceBuffer`");
        refuses(&mut || device.upload(&[1u8]).map(drop), "upload");
        refuses(&mut || fold(&other, &mut foreign), "simulator (sm_75)");
        refuses(&mut || device.record(|| Ok(())).map(drop), "another recording");
        refused(device.record(|| copy(&device, &device.zeros([3])?, &mut y)), Shape, &["[3]"]);

        let panics = || device.record(|| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
        copy(&device, &[1.0; 2], &mut y)?;
        assert_eq!(y.to_vec()?, [1.0; 2]);
    }
}
