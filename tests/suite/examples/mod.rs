//! The short examples, at small sizes. Each has its own check, which must also refuse a wrong answer.

#[path = "../../../examples/kmeans/clusters.rs"]
pub mod clusters;
#[path = "../../../examples/equalise/pipeline.rs"]
pub mod pipeline;
#[path = "../../../examples/heat/plate.rs"]
pub mod plate;
#[path = "../../../examples/tracer/scene.rs"]
pub mod scene;
#[path = "../../../examples/sources/search.rs"]
mod search;
#[path = "../../../examples/conjugate_gradients/solver.rs"]
pub mod solver;
mod train;
#[path = "../../../examples/fluid/water.rs"]
pub mod water;

use nestrel::Device;

use crate::compiler::on_gpu;
use crate::harness::Outcome;

fn solves(device: &Device, side: u32) -> Outcome {
    let matrix = solver::Csr::poisson(side);
    let b = solver::sources(matrix.rows());
    let (mut x, _) = matrix.solve(device, &b)?;
    matrix.check(&x, &b)?;
    x[0] += 1e-4;
    assert!(matrix.check(&x, &b).is_err());
    Ok(())
}

fn flows(device: &Device, [height, width]: [usize; 2], steps: usize) -> Outcome {
    let start = plate::heated(height, width);
    let (end, picture) = plate::simulate(device, &start, steps)?;
    plate::check(&start, &end, steps)?;
    assert!(plate::check(&start, &end, steps * 11 / 10).is_err());

    let hottest = end.fold(0.0f32, |hottest, &heat| hottest.max(heat));
    for (pixel, heat) in picture.pixels().zip(&end) {
        let sum: f32 = pixel.0.map(f32::from).iter().sum();
        assert!((sum - 765.0 * heat / hottest).abs() < 0.51 && pixel.0.is_sorted_by(|a, b| a >= b));
    }
    Ok(())
}

fn traces(device: &Device, [height, width]: [usize; 2], samples: u32) -> Outcome {
    let (mut spheres, mut image) = (scene::spheres(), device.zeros::<f32, 3>([height, width, 3])?);
    scene::render(device, &spheres, samples, &mut image)?;
    scene::check(&spheres, &image.to_vec()?, width, samples)?;
    spheres[2].material = spheres[1].material;
    assert!(scene::check(&spheres, &image.to_vec()?, width, samples).is_err());
    Ok(())
}

fn splashes(device: &Device, side: usize, steps: usize) -> Outcome {
    let mut before = water::column(side);
    water::flow(device, &mut before, side, steps)?;
    let mut after = before.clone();
    water::flow(device, &mut after, side, 1)?;
    water::check(&before, &after, side)?;
    after[0].velocity.x += 0.02;
    assert!(water::check(&before, &after, side).is_err());
    assert!(water::picture(&after, side).pixels().filter(|it| it[2] == 255).count() > after.len());
    Ok(())
}

fn finds_clusters(device: &Device, [points, dimensions, count]: [usize; 3]) -> Outcome {
    let points = clusters::clouds(points, dimensions, count);
    let mut found = clusters::Clusters::find(device, &points, count)?;
    found.check(&points)?;
    assert!(found.rounds > 0 && (0..count as u32).all(|label| found.labels.contains(&label)));
    found.labels[0] = (found.labels[0] + 1) % count as u32;
    assert!(found.check(&points).is_err());
    Ok(())
}

fn enhances(device: &Device, [width, height]: [u32; 2]) -> Outcome {
    let source = pipeline::sample(width, height);
    let mut result = pipeline::enhanced(device, &source)?;
    pipeline::check(&source, &result)?;
    result[(width - 1, height - 1)][2] ^= 1;
    assert!(pipeline::check(&source, &result).is_err());
    Ok(())
}

device_tests! {
    fn conjugate_gradients(device) {
        [1, 23].into_iter().try_for_each(|side| solves(device, side))?;
    }

    fn tracer(device) {
        traces(device, [18, 32], 2)?;
    }

    fn fluid(device) {
        splashes(device, 12, 3)?;
    }

    fn heat(device) {
        flows(device, [37, 52], 21)?;
    }

    fn kmeans(device) {
        finds_clusters(device, [1001, 3, 5])?;
    }

    fn equalise(device) {
        [[1, 1], [131, 67]].into_iter().try_for_each(|size| enhances(device, size))?;
    }
}

device_tests! {
    ["cpu", "cuda"]

    fn sources(device) {
        let truth = search::heated(32);
        let (measured, _) = plate::simulate(device, &truth, search::steps(32))?;
        let found = search::search(device, &measured, 1000)?;
        search::check(&truth, &found)?;
        assert!(search::check(&truth, &measured).is_err());
        assert_eq!(search::picture(device, [&truth, &measured, &found])?.dimensions(), (96, 32));
    }
}

device_tests! {
    ["cuda"]

    fn conjugate_gradients_at_full_size(device) {
        solves(device, 512)?;
    }

    fn tracer_at_full_size(device) {
        traces(device, [720, 1280], 16)?;
    }

    fn fluid_at_full_size(device) {
        splashes(device, 160, 1000)?;
    }

    fn heat_at_full_size(device) {
        flows(device, [1024, 1024], 4000)?;
    }

    fn kmeans_at_full_size(device) {
        finds_clusters(device, [200_000, 16, 32])?;
    }

    fn equalise_at_full_size(device) {
        enhances(device, [1920, 1080])?;
    }
}

host_tests! {
    fn only_the_loops_over_steps_are_serial() {
        let kernels: [(_, &[_], &[_]); 6] = [
            (solver::conjugate_gradients::kernel(), &[("N", 1 << 18), ("Z", 5 << 18)], &[""]),
            (plate::diffuse::kernel(), &[("H", 1024), ("W", 1024)], &["_"]),
            (plate::paint::kernel(), &[("H", 1024), ("W", 1024)], &[]),
            (clusters::kmeans::kernel(), &[("N", 1_000_000), ("D", 16), ("K", 32)], &["k", ""]),
            (pipeline::enhance::kernel(), &[("H", 1080), ("W", 1920)], &[]),
            (train::descent::step::kernel(), &[("N", train::descent::BATCH)], &[]),
        ];
        for (kernel, sizes, steps) in kernels {
            let explanation = on_gpu(&kernel, sizes)?;
            assert!(explanation.serial_loops().iter().all(|each| steps.contains(&&*each.counter)), "{explanation}");
        }
    }
}
