use super::find::run;
use crate::testing::only_where_right;

const SEALED: &str = "for once";

const ROWS: &str = "
    fn f<N>(q: [f32; N, 4], k: [f32; N, 4], v: [f32; N, 3], y: [f32; N, 3])
      for i < N
        alloc scores: Unplaced [f32; N]
        alloc top: Unplaced [f32; ]
        top[] = -inf
        for j < N
          alloc dot: Unplaced [f32; ]
          dot[] = 0.0
          for d < 4
            a = q[i, d]
            b = k[j, d]
            ab: f32 = Mul(a, b)
            so_far = dot[]
            more: f32 = Add(so_far, ab)
            dot[] = more
          x = dot[]
          scores[j] = x
          old = top[]
          new: f32 = Max(old, x)
          top[] = new
        for c < 3
          alloc sum: Unplaced [f32; ]
          sum[] = 0.0
          for l < N
            score = scores[l]
            greatest = top[]
            gap: f32 = Sub(score, greatest)
            weight: f32 = Math(Exp)(gap)
            value = v[l, c]
            term: f32 = Mul(weight, value)
            before = sum[]
            after: f32 = Add(before, term)
            sum[] = after
          result = sum[]
          y[i, c] = result";

#[test]
fn every_reduction_has_to_have_the_same_keys_and_scores() {
    let misses = [
        ("for l < N", "for l < N - 1"),
        ("scores[l]", "scores[N - 1 - l]"),
        ("scores[j] = x", "scores[j] = 1.0"),
        ("Max(old, x)", "Min(old, x)"),
        ("top[] = new", "top[] = new\n          scores[j] = new"),
        ("Sub(score, greatest)", "Sub(greatest, score)"),
        ("Mul(weight, value)", "Add(weight, value)"),
        ("Add(before, term)", "Sub(term, before)"),
        ("Mul(a, b)", "Sub(a, b)"),
        ("v[l, c]", "y[l, c]"),
        ("q[i, d]", "y[i, d / 2]"),
    ];
    only_where_right(ROWS, &[run], SEALED, &misses);
}

#[test]
fn one_pass_has_to_shrink_its_sums_as_its_top_rises() {
    let text = "
    fn f<N>(q: [f32; N, 4], k: [f32; N, 4], v: [f32; N, 3], y: [f32; N, 3])
      for i < N
        alloc top: Unplaced [f32; ]
        top[] = -inf
        for j < i + 1
          alloc dot: Unplaced [f32; ]
          dot[] = 0.0
          for d < 4
            a = q[i, d]
            b = k[j, d]
            so_far = dot[]
            more: f32 = Fma(a, b, so_far)
            dot[] = more
          x = dot[]
          old = top[]
          new: f32 = Max(old, x)
          fall: f32 = Sub(old, new)
          shrink: f32 = Math(Exp)(fall)
          gap: f32 = Sub(x, new)
          weight: f32 = Math(Exp)(gap)
          for c < 3
            before = y[i, c]
            kept: f32 = Mul(before, shrink)
            value = v[j, c]
            after: f32 = Fma(weight, value, kept)
            y[i, c] = after
          top[] = new";
    let misses = [
        ("Sub(x, new)", "Sub(x, old)"),
        ("Mul(before, shrink)", "Mul(before, weight)"),
        ("Math(Exp)(fall)", "Math(Exp2)(fall)"),
        ("top[] = new", "top[] = x"),
        ("before = y[i, c]", "before = y[i, 2 - c]"),
    ];
    only_where_right(text, &[run], SEALED, &misses);
}
