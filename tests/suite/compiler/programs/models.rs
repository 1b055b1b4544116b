//! One token through small language models.

use ndarray::{Array, Array1, Array2, Array3, Array5, s};
use nestrel::bf16;

use super::attention::attend;
use super::kernels::{gpt2, llama};
use super::{BF16_TOLERANCE, Inputs, close, wide};
use crate::harness::Outcome;

const WORDS: usize = 53;
const LAYERS: usize = 2;
const WIDTH: usize = 8;
const ROOM: usize = 16;
const TOKEN: usize = 7;
const POSITION: usize = 10;

fn matrices(inputs: &mut Inputs, n: usize, k: usize) -> Array3<bf16> {
    inputs.halves((k as f32).sqrt().recip(), [LAYERS, n, k])
}

fn times(matrices: &Array3<bf16>, layer: usize, x: &Array1<f64>) -> Array1<f64> {
    wide(matrices).slice(s![layer, .., ..]).dot(x)
}

fn row(table: &Array2<bf16>, at: usize) -> Array1<f64> {
    table.row(at).mapv(f64::from)
}

fn scaled_to_unit(x: &Array1<f64>) -> Array1<f64> {
    x / (x.dot(x) / x.len() as f64 + 1e-5).sqrt()
}

/// Puts the new keys and values in the cache, and gives what all the heads find there.
fn attend_with_cache(
    cache: &mut Array5<f64>,
    layer: usize,
    [q, k, v]: [Array1<f64>; 3],
) -> Array1<f64> {
    for (which, new) in [&k, &v].into_iter().enumerate() {
        let places = cache.slice_mut(s![layer, which, .., POSITION, ..]);
        places.into_iter().zip(new).for_each(|(place, &value)| *place = value);
    }
    let sharing = q.len() / k.len();
    let heads = q.exact_chunks(WIDTH).into_iter().enumerate().flat_map(|(h, q)| {
        let filled = |which: usize| cache.slice(s![layer, which, h / sharing, ..=POSITION, ..]);
        attend(q, filled(0), filled(1))
    });
    heads.collect()
}

fn rotated(x: &Array1<f64>) -> Array1<f64> {
    Array::from_shape_fn(x.len(), |i: usize| {
        let angle = POSITION as f64 * 500_000f64.powf(-((i % WIDTH / 2 * 2) as f64) / WIDTH as f64);
        let partner = if i.is_multiple_of(2) { -x[i + 1] } else { x[i - 1] };
        x[i] * angle.cos() + partner * angle.sin()
    })
}

/// What a step writes.
struct Written {
    cache: Array5<bf16>,
    logits: Array1<f32>,
    next: [u32; 1],
}

impl Written {
    fn new(cache: &Array5<bf16>) -> Self {
        Self { cache: cache.clone(), logits: Array::from_elem(WORDS, f32::NAN), next: [u32::MAX] }
    }

    fn check(&self, cache: &Array5<f64>, logits: &Array1<f64>) -> Outcome {
        close(&self.cache, cache, BF16_TOLERANCE)?;
        close(&self.logits, logits, 2e-3)?;
        let likeliest = (0..WORDS).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
        assert_eq!(Some(self.next[0] as usize), likeliest);
        Ok(())
    }
}

device_tests! {
    fn gpt2_step(device) {
        let (mut inputs, heads) = (Inputs::new(), 3);
        let c = heads * WIDTH;
        let (embedding, places) = (inputs.halves(1.0, [WORDS, c]), inputs.halves(1.0, [ROOM, c]));
        let [gains, shifts] = [1.5, 0.25].map(|spread| inputs.halves(spread, [2 * LAYERS + 1, c]));
        let [qkv, out, up, down] = [(3 * c, c), (c, c), (4 * c, c), (c, 4 * c)]
            .map(|(n, k)| (matrices(&mut inputs, n, k), inputs.halves(0.1, [LAYERS, n])));
        let cache = inputs.halves(2.0, [LAYERS, 2, heads, ROOM, WIDTH]);

        let normed = |x: &Array1<f64>, at| {
            scaled_to_unit(&(x - x.sum() / c as f64)) * row(&gains, at) + row(&shifts, at)
        };
        let linear = |(w, bias): &(_, _), layer, x: &_| times(w, layer, x) + row(bias, layer);
        let gelu = |x: f64| {
            let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3));
            0.5 * x * (1.0 + inner.tanh())
        };
        let (mut x, mut filled) = (row(&embedding, TOKEN) + row(&places, POSITION), wide(&cache));
        for layer in 0..LAYERS {
            let all = linear(&qkv, layer, &normed(&x, 2 * layer));
            let parts = [0, 1, 2].map(|part| all.slice(s![part * c..(part + 1) * c]).to_owned());
            x += &linear(&out, layer, &attend_with_cache(&mut filled, layer, parts));
            let hidden = linear(&up, layer, &normed(&x, 2 * layer + 1)).mapv(gelu);
            x += &linear(&down, layer, &hidden);
        }
        let logits = wide(&embedding).dot(&normed(&x, 2 * LAYERS));

        for_each!(kernel in [gpt2::step, gpt2::step_by_heads] {
            let mut it = Written::new(&cache);
            kernel(
                device, TOKEN, POSITION, &embedding, &places, &gains, &shifts, &qkv.0, &qkv.1,
                &out.0, &out.1, &up.0, &up.1, &down.0, &down.1,
                &mut it.cache, &mut it.logits, &mut it.next,
            )?;
            it.check(&filled, &logits)
        });
    }

    fn llama_step(device) {
        let (mut inputs, groups, hidden) = (Inputs::new(), 2, 45);
        let (c, shared) = (2 * groups * WIDTH, groups * WIDTH);
        let (embedding, gains) =
            (inputs.halves(1.0, [WORDS, c]), inputs.halves(1.5, [2 * LAYERS + 1, c]));
        let [q, k, v, out, gate, up, down] =
            [(c, c), (shared, c), (shared, c), (c, c), (hidden, c), (hidden, c), (c, hidden)]
                .map(|(n, k)| matrices(&mut inputs, n, k));
        let cache = inputs.halves(2.0, [LAYERS, 2, groups, ROOM, WIDTH]);

        let normed = |x: &Array1<f64>, at| scaled_to_unit(x) * row(&gains, at);
        let (mut x, mut filled) = (row(&embedding, TOKEN), wide(&cache));
        for layer in 0..LAYERS {
            let y = normed(&x, 2 * layer);
            let [query, key, value] = [&q, &k, &v].map(|w| times(w, layer, &y));
            let parts = [rotated(&query), rotated(&key), value];
            x += &times(&out, layer, &attend_with_cache(&mut filled, layer, parts));
            let y = normed(&x, 2 * layer + 1);
            let opened = times(&gate, layer, &y).mapv(|g| g / (1.0 + (-g).exp()));
            x += &times(&down, layer, &(opened * times(&up, layer, &y)));
        }
        let logits = wide(&embedding).dot(&normed(&x, 2 * LAYERS));

        for_each!(kernel in [llama::step, llama::step_by_heads] {
            let mut it = Written::new(&cache);
            kernel(
                device, TOKEN, POSITION, &embedding, &gains, &q, &k, &v, &out, &gate, &up, &down,
                &mut it.cache, &mut it.logits, &mut it.next,
            )?;
            it.check(&filled, &logits)
        });
    }
}
