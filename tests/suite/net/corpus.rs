//! The kernels that are mutated: the benchmark's, the examples', and those that the suite calls.

#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../../../benches/bench/kernels/mod.rs"]
mod kernels;

use std::path::PathBuf;
use std::sync::LazyLock;

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_dsl::ir::{Program, StmtKind, walk};
use nestrel_runtime::glue::{self, Caller};

use crate::compiler::lenet::network;
use crate::compiler::polybench::algorithms;
use crate::examples::{clusters, pipeline, plate, solver};

/// A larger kernel takes too long to be worth one mutant.
const MOST_STATEMENTS: usize = 1500;

#[derive(Clone)]
pub struct Specimen {
    pub program: Program,
    /// Values of `Signature::integers` that suit it, if any are known.
    pub integers: Vec<i128>,
}

fn specimen(kernel: Kernel) -> Specimen {
    Specimen { program: kernel.program().expect("the kernel builds").clone(), integers: Vec::new() }
}

fn folder() -> Option<PathBuf> {
    std::env::var_os("NESTREL_CORPUS").map(PathBuf::from)
}

/// Groups of kernels, each of which is as likely to be picked as another.
pub fn all() -> &'static [Vec<Specimen>] {
    static ALL: LazyLock<Vec<Vec<Specimen>>> = LazyLock::new(|| {
        let groups = [
            patterns(),
            products(),
            examples(),
            crate::compiler::forms::all(),
            [crate::compiler::by_key::all(), crate::compiler::irregular::all()].concat(),
            [crate::compiler::shifts::all(), crate::compiler::time_steps::all()].concat(),
            programs(),
            crate::compiler::weighted::all(),
            algorithms::all().map(|it| (it.kernel)()).collect(),
        ];
        let mut groups = Vec::from(groups.map(|group| group.into_iter().map(specimen).collect()));
        groups.extend(folder().map(saved).into_iter().flat_map(|saved| [saved.clone(), saved]));
        groups
    });
    &ALL
}

fn patterns() -> Vec<Kernel> {
    use kernels::*;
    macro_rules! of_f32 {
        ($($($name:ident)::+),+) => { vec![$($($name)::+::kernel::<f32>()),+] };
    }
    let mut all = of_f32![
        copy,
        saxpy,
        threshold,
        transpose,
        sum,
        column_sum,
        softmax,
        jacobi,
        jacobi_interior,
        jacobi_steps,
        blur,
        nbody,
        prefix_sum,
        histogram,
        compaction,
        swapped::copy,
        swapped::transpose,
        swapped::sum,
        swapped::column_sum,
        swapped::softmax,
        swapped::jacobi,
        swapped::blur,
        swapped::nbody
    ];
    all.extend([
        bias_gelu::kernel::<bf16, f32>(),
        layernorm::kernel::<bf16, f32>(),
        layernorm::kernel::<f64, f64>(),
        swapped::layernorm::kernel::<f32, f32>(),
    ]);
    all
}

fn products() -> Vec<Kernel> {
    fn of<T: Float>() -> [Kernel; 8] {
        use kernels::products::*;
        [
            gemm::kernel::<T>(),
            gemm_left_transposed::kernel::<T>(),
            gemm_right_transposed::kernel::<T>(),
            gemm_batched::kernel::<T>(),
            gemv::kernel::<T>(),
            gemm_gelu::kernel::<T>(),
            conv3x3::kernel::<T>(),
            conv3x3_nchw::kernel::<T>(),
        ]
    }
    [of::<f32>(), of::<bf16>(), of::<f16>()].concat()
}

fn programs() -> Vec<Kernel> {
    use crate::compiler::programs::kernels::*;
    macro_rules! kernels {
        ($($folder:ident: $($name:ident),+;)+) => { vec![$($($folder::$name::kernel()),+),+] };
    }
    let mut all = kernels! {
        normalising: softmax, softmax_in_output, batch_norm, batch_norm_by_moments;
        recurrences: linear, linear_in_output, thomas, thomas_in_step;
        grids: lbm_push, median;
        scattering: zbuffer, zbuffer_skipping, groupby, groupby_with_helper, radix, radix_backwards;
        particles: forces;
        fourier: fft, fft_by_twiddles;
        selecting: top_k, route;
        tables: needleman, sat, floyd;
    };
    all.extend(crate::compiler::eliminations::kernels());
    all.extend(crate::compiler::sharing::kernels());
    all.extend([attention::by_rows::kernel::<true>(), attention::online::kernel::<false>()]);
    all
}

fn examples() -> Vec<Kernel> {
    vec![
        solver::conjugate_gradients::kernel(),
        pipeline::enhance::kernel(),
        plate::diffuse::kernel(),
        plate::paint::kernel(),
        clusters::scatter_centres::kernel(),
        clusters::kmeans::kernel(),
        network::conv2d::kernel::<1>(),
        network::max_pool::kernel(),
        network::dense::kernel(),
    ]
}

/// One of the programs of `random`, with its sizes.
pub fn random_program(seed: u32) -> Specimen {
    let (kernel, sizes) = crate::random::any_program(seed).expect("the generator keeps the rules");
    Specimen { integers: sizes.map(|size| size as i128).into(), ..specimen(kernel) }
}

fn saved(folder: PathBuf) -> Vec<Specimen> {
    let files = std::fs::read_dir(folder).expect("NESTREL_CORPUS is a folder").flatten();
    let mut paths: Vec<_> = files.map(|file| file.path()).collect();
    paths.sort();
    let read = |path| glue::unseal(&std::fs::read(path).ok()?).ok();
    paths
        .iter()
        .filter_map(read)
        .map(|(program, integers)| Specimen { program, integers })
        .collect()
}

/// With `NESTREL_CORPUS` set, saves each kernel that a test calls, other than a random one.
pub fn save_if_asked(program: &Program, device: &Device, args: &[Arg<'_>]) {
    let Some(folder) = folder() else { return };
    let (mut statements, mut prints) = (0, false);
    walk(&program.body, &mut |stmt| {
        statements += 1;
        prints |= matches!(
            stmt.kind,
            StmtKind::Print { .. } | StmtKind::Clock(_) | StmtKind::Atomic { .. }
        );
    });
    let is_random = rayon::current_thread_index().is_some() || &*program.signature.name == "random";
    let has_loops = program.body.iter().any(|stmt| stmt.blocks().next().is_some());
    if !is_random
        && has_loops
        && !prints
        && statements <= MOST_STATEMENTS
        && let Ok((integers, _)) = Caller::new(program).describe(device, args)
    {
        let name: String =
            glue::key(program)[..8].iter().map(|byte| format!("{byte:02x}")).collect();
        let file = glue::seal(&(program.clone(), integers));
        let written = std::fs::create_dir_all(&folder)
            .and_then(|()| glue::write_whole(&folder.join(name), &file));
        written.expect("NESTREL_CORPUS can be written");
    }
}
