//! Writes the way back of a weighted mean. It keeps the weights of a few points of the batch at a time,
//! and leaves out the blocks of them that lie beyond the keys of their rows.

use nestrel_dsl::ir::*;

use super::Mean;
use crate::edit::{Writer, serialise};
use crate::gradient::sums::add_to;
use crate::gradient::{convert, fill};
use crate::raise::contraction::piece::{points, position};
use crate::raise::formula::Substitution;

/// About the most weights that are kept at a time, and the side of a block of them.
const WEIGHTS: i128 = 1 << 28;
const BLOCK: i128 = 256;

/// The number in the batch, the row and the key.
type Point<'a> = [&'a Index; 3];

fn float(value: f64) -> Value {
    Scalar::float(Type::F32, value).into()
}

fn table(name: &str, ty: Type, shape: [&Index; 3], out: &mut Writer<'_>) -> ArrayId {
    out.alloc(Array::temporary(name, ty, shape.map(Index::clone).into(), Space::Unplaced))
}

fn at(array: ArrayId, index: [&Index; 3]) -> Access {
    Access { array, index: index.map(Index::clone).into() }
}

fn read(from: Access, out: &mut Writer<'_>) -> Value {
    let value = out.load(from);
    convert(value, Type::F32, out)
}

/// Folds by `op`, from `start`, the terms that `term` gives with whether each counts.
fn fold(
    (op, start): (Op, f64),
    count: &Index,
    out: &mut Writer<'_>,
    term: &dyn Fn(&mut Writer<'_>, Index) -> (Value, Value),
) -> Value {
    let sum = out.scalar("sum", Type::F32, Space::Unplaced);
    out.store(sum.clone(), float(start));
    out.repeat("term", count.clone(), Mapping::Serial, |out, step| {
        let (term, counts) = term(out, step);
        let add = out.nested(|out| {
            let old = out.load(sum.clone());
            let new = out.op(Type::F32, op, &[old, term]);
            out.store(sum.clone(), new);
        });
        out.guard(counts, add);
    });
    out.load(sum)
}

fn product(a: Access, b: Access, out: &mut Writer<'_>) -> Value {
    let factors = [a, b].map(|it| read(it, out));
    out.op(Type::F32, Op::Mul, &factors)
}

fn dot(count: &Index, out: &mut Writer<'_>, pair: &dyn Fn(&Index) -> [Access; 2]) -> Value {
    fold((Op::Add, 0.0), count, out, &|out, step| {
        let [a, b] = pair(&step);
        (product(a, b, out), Value::TRUE)
    })
}

fn sweep<const N: usize>(
    shape: [&Index; N],
    out: &mut Writer<'_>,
    fill: &dyn Fn(&mut Writer<'_>, [&Index; N]),
) {
    out.sweep(&shape.map(Index::clone), Vec::new(), &|out, index| {
        fill(out, std::array::from_fn(|axis| &index[axis]))
    })
}

struct Back<'a> {
    mean: &'a Mean,
    arriving: ArrayId,
    /// The batch's counters, for a number in it.
    counters: &'a dyn Fn(&Index) -> Vec<Index>,
}

pub fn write(mean: &Mean, region: &Region, out: &mut Writer<'_>) {
    let (heads, rows, [depth, columns]) = (points(&mean.batch), &mean.row.1, &mean.widths);
    let (arriving, one) = (region.arriving[0].1, Index::ONE);
    let means = table("means", mean.weights(), [&heads, rows, columns], out);
    let [tops, parts, flows] =
        ["tops", "parts", "flows"].map(|name| table(name, Type::F32, [&heads, rows, &one], out));
    let each_head = |out: &mut Writer<'_>, fill: &dyn Fn(&Back<'_>, &Index, &mut Writer<'_>)| {
        let counts = Vec::from_iter(mean.batch.iter().map(|it| it.1.clone()));
        out.sweep(&counts, Vec::new(), &|out, counters| {
            let own = |var| Some(counters[mean.batch.iter().position(|it| it.0 == var)?].clone());
            let back = Back { mean, arriving, counters: &|_| counters.clone() };
            fill(&back, &position(&mean.batch).substitute(&own), out)
        })
    };
    each_head(out, &|back, n, out| {
        sweep([rows], out, &|out, [i]| back.forward([n, i], [means, tops, parts], out))
    });
    each_head(out, &|back, n, out| {
        sweep([rows], out, &|out, [i]| {
            let flow =
                dot(columns, out, &|c| [back.element(3, [n, i, i], c), at(means, [n, i, c])]);
            out.store(at(flows, [n, i, &Index::ZERO]), flow)
        })
    });

    let shapes = [[rows, depth], [&mean.keys, depth], [&mean.keys, columns]];
    let shares = [0, 1, 2].map(|side| {
        let gradient = region.wanted.iter().find(|it| it.0 == mean.factors[side].array)?.1;
        Some((
            gradient,
            table("shares", Type::F32, [&heads, shapes[side][0], shapes[side][1]], out),
        ))
    });
    let most = Index::from(WEIGHTS)
        .floor_div(&(rows * &mean.keys).maximum(&one))
        .minimum(&heads)
        .maximum(&one);
    let counters = |number: &Index| {
        let (mut rest, mut found) = (number.clone(), Vec::new());
        for (_, count) in mean.batch.iter().skip(1).rev() {
            found.insert(0, rest.floor_mod(count));
            rest = rest.floor_div(count);
        }
        found.splice(0..0, mean.batch.first().map(|_| rest));
        found
    };
    let (back, most) =
        (Back { mean, arriving, counters: &counters }, Index::from(out.index(Type::U64, most)));
    let [weights, slopes] = ["weights", "slopes"]
        .map(|name| table(name, mean.weights(), [&most, rows, &mean.keys], out));
    out.repeat("chunk", heads.ceil_div(&most), Mapping::Serial, |out, chunk| {
        let first = Index::from(out.index(Type::U64, chunk * &most));
        let count = Index::from(out.index(Type::U64, (&heads - &first).minimum(&most)));
        let each_weight =
            |out: &mut Writer<'_>,
             to,
             value: &dyn Fn(&Index, Point<'_>, &mut Writer<'_>) -> Value| {
                back.blocks((false, 2 * BLOCK), out, &|[top, height, _, end], out| {
                    sweep([&count, height, end], out, &|out, [t, i, j]| {
                        let point = [&(&first + t), &(top + i), j];
                        let (value, counts) = (value(t, point, out), back.counts(point, out));
                        let value = out.op(Type::F32, Op::Select, &[counts, value, float(0.0)]);
                        let value = convert(value, mean.weights(), out);
                        out.store(at(to, [t, point[1], j]), value)
                    })
                });
                // These long epilogues are several times quicker with sizes that the host knows.
                if mean.is_causal {
                    out.ask(Hints { mapping: Some(Mapping::Serial), ..Hints::default() });
                }
            };
        each_weight(out, weights, &|_, point @ [n, i, _], out| {
            let x = back.score(point, out);
            let [top, part] = [tops, parts].map(|it| out.load(at(it, [n, i, &Index::ZERO])));
            let weight = back.weight(x, top, out);
            out.op(Type::F32, Op::Mul, &[weight, part])
        });
        if shares[..2].iter().any(Option::is_some) {
            each_weight(out, slopes, &|t, point @ [n, i, j], out| {
                let flow = dot(columns, out, &|c| [3, 2].map(|side| back.element(side, point, c)));
                let (weight, all) =
                    (read(at(weights, [t, i, j]), out), out.load(at(flows, [n, i, &Index::ZERO])));
                let gap = out.op(Type::F32, Op::Sub, &[flow, all]);
                let slope = out.op(Type::F32, Op::Mul, &[weight, gap]);
                back.sloped(slope, point, out)
            });
        }
        for (side, share) in shares.iter().enumerate() {
            let Some((_, share)) = *share else { continue };
            let (from, other) = [(slopes, 1), (slopes, 0), (weights, 3)][side];
            let pair = |t: &Index, [own, along]: [&Index; 2], d: &Index| {
                let [i, j] = if side == 0 { [own, along] } else { [along, own] };
                (
                    [at(from, [t, i, j]), back.element(other, [&(&first + t), i, j], d)],
                    [i.clone(), j.clone()],
                )
            };
            back.blocks((side > 0, BLOCK), out, &|[top, height, start, length], out| {
                sweep([&count, height, shapes[side][1]], out, &|out, [t, own, d]| {
                    let sum =
                        dot(length, out, &|step| pair(t, [&(top + own), &(start + step)], d).0);
                    out.store(at(share, [&(&first + t), &(top + own), d]), sum)
                })
            });
            // A weight that does not count may have met a factor that is not finite.
            sweep([&count, shapes[side][0], shapes[side][1]], out, &|out, [t, own, d]| {
                let sum = out.load(at(share, [&(&first + t), own, d]));
                let (is_nan, length) =
                    (out.op(Type::Bool, Op::Ne, &[sum, sum]), shapes[usize::from(side == 0)][0]);
                let again = out.nested(|out| {
                    let sum = fold((Op::Add, 0.0), length, out, &|out, step| {
                        let ([weight, factor], [i, j]) = pair(t, [own, &step], d);
                        let (mask, var) = (
                            back.counts([&(&first + t), &i, &j], out),
                            out.program.new_var(mean.weights()),
                        );
                        out.push(StmtKind::Load { var, from: weight, mask });
                        let factors = [convert(var.into(), Type::F32, out), read(factor, out)];
                        (out.op(Type::F32, Op::Mul, &factors), mask)
                    });
                    walk_mut(out.block, &mut |stmt| {
                        if let StmtKind::For(each) = &mut stmt.kind {
                            each.hints = Hints {
                                mapping: Some(Mapping::Serial),
                                seldom: true,
                                ..Hints::default()
                            };
                        }
                    });
                    out.store(at(share, [&(&first + t), own, d]), sum)
                });
                out.guard(is_nan, again)
            });
        }
    });
    for (side, share) in shares.iter().enumerate() {
        let Some((array, share)) = *share else { continue };
        let mut nest = out.nested(|out| {
            each_head(out, &|back, n, out| {
                sweep(shapes[side], out, &|out, [own, d]| {
                    let value = out.load(at(share, [n, own, d]));
                    add_to(Access { array, ..back.element(side, [n, own, own], d) }, value, out)
                })
            })
        });
        // Several heads may share their keys.
        serialise(&mut nest);
        out.block.extend(nest);
    }
}

impl Back<'_> {
    fn substitution(&self, [number, i, j]: Point<'_>) -> Substitution {
        let batch = self.mean.batch.iter().map(|it| it.0).zip((self.counters)(number));
        Substitution::of(
            batch.chain([(self.mean.row.0, i.clone()), (self.mean.form.key, j.clone())]),
        )
    }

    /// The element of `q`, `k`, `v` or the arriving gradient, at a depth or a column.
    fn element(&self, which: usize, point: Point<'_>, along: &Index) -> Access {
        let (form, mut at) = (&self.mean.form, self.substitution(point).indices);
        at.extend([form.depth.0, form.column.0].map(|var| (var, along.clone())));
        let (array, index) = match self.mean.factors.get(which) {
            Some(factor) => (factor.array, &factor.index),
            None => (self.arriving, &form.outputs[0].to.index),
        };
        Access {
            array,
            index: index.iter().map(|it| it.substitute(&|var| at.get(&var).cloned())).collect(),
        }
    }

    fn value(&self, formula: Value, point: Point<'_>, out: &mut Writer<'_>) -> Value {
        self.mean.form.scope().value(formula, &mut self.substitution(point), out)
    }

    fn range(&self, point: Point<'_>, out: &mut Writer<'_>) -> [Index; 2] {
        let form = &self.mean.form;
        form.range.each_ref().map(|it| form.scope().index(it, &mut self.substitution(point), out))
    }

    fn counts(&self, point: Point<'_>, out: &mut Writer<'_>) -> Value {
        let [start, end] = self.range(point, out);
        let inside = out.all_non_negative([point[2] - start, end - 1 - point[2]]);
        let keeps = self.value(self.mean.form.keeps, point, out);
        out.and(inside, keeps)
    }

    fn score(&self, point: Point<'_>, out: &mut Writer<'_>) -> Value {
        let (form, mut at) = (&self.mean.form, self.substitution(point));
        let sum =
            dot(&self.mean.widths[0], out, &|d| [0, 1].map(|side| self.element(side, point, d)));
        at.values.insert(form.dot, sum);
        let factors = [form.score, form.scale].map(|it| form.scope().value(it, &mut at, out));
        out.op(Type::F32, Op::Mul, &factors)
    }

    fn weight(&self, x: Value, top: Value, out: &mut Writer<'_>) -> Value {
        let gap = out.op(Type::F32, Op::Sub, &[x, top]);
        out.op(Type::F32, Op::Math(self.mean.form.function), &[gap])
    }

    /// The gradient of a dot, from that of its exponent.
    fn sloped(&self, value: Value, point: Point<'_>, out: &mut Writer<'_>) -> Value {
        let form = &self.mean.form;
        let base = (form.function == Math::Exp2).then(|| (Op::Mul, float(std::f64::consts::LN_2)));
        let steps = self.mean.slope.iter().copied().chain([(Op::Mul, form.scale)]).chain(base);
        steps.fold(value, |value, (op, by)| {
            let by = self.value(by, point, out);
            out.op(Type::F32, op, &[value, by])
        })
    }

    /// Computes a row's means again, with its greatest exponent and one over the sum of its weights.
    fn forward(
        &self,
        [n, i]: [&Index; 2],
        [means, tops, parts]: [ArrayId; 3],
        out: &mut Writer<'_>,
    ) {
        let (mean, [start, end]) = (self.mean, self.range([n, i, i], out));
        let scores = out.alloc(Array::temporary(
            "scores",
            Type::F32,
            vec![mean.keys.clone()],
            Space::Unplaced,
        ));
        fill(scores, 0.0, out);
        let (start, end) = (start.maximum(&Index::ZERO), end.minimum(&mean.keys));
        let over_keys =
            |how,
             out: &mut Writer<'_>,
             term: &dyn Fn(Point<'_>, Access, &mut Writer<'_>) -> Value| {
                fold(how, &(&end - &start), out, &|out, step| {
                    let point = [n, i, &(&start + step)];
                    let own = Access { array: scores, index: vec![point[2].clone()] };
                    (term(point, own, out), self.value(mean.form.keeps, point, out))
                })
            };
        let top = over_keys((Op::Max, f64::NEG_INFINITY), out, &|point, own, out| {
            let x = self.score(point, out);
            out.store(own, x);
            x
        });
        let total = over_keys((Op::Add, 0.0), out, &|_, own, out| {
            let x = out.load(own.clone());
            let weight = self.weight(x, top, out);
            out.store(own, weight);
            weight
        });
        sweep([&mean.widths[1]], out, &|out, [c]| {
            let sum = over_keys((Op::Add, 0.0), out, &|point, own, out| {
                product(own, self.element(2, point, c), out)
            });
            let value = out.op(Type::F32, Op::Div, &[sum, total]);
            let value = convert(value, mean.weights(), out);
            out.store(at(means, [n, i, c]), value)
        });
        let part = out.op(Type::F32, Op::Div, &[float(1.0), total]);
        out.store(at(tops, [n, i, &Index::ZERO]), top);
        out.store(at(parts, [n, i, &Index::ZERO]), part)
    }

    /// For each block of rows, or `of_keys`: its first and how many it has, and the first and the number of
    /// those on the other side whose weights are kept.
    fn blocks(
        &self,
        (of_keys, block): (bool, i128),
        out: &mut Writer<'_>,
        fill: &dyn Fn([&Index; 4], &mut Writer<'_>),
    ) {
        let (rows, keys) = (&self.mean.row.1, &self.mean.keys);
        let [own, other] = if of_keys { [keys, rows] } else { [rows, keys] };
        if !self.mean.is_causal {
            return fill([&Index::ZERO, own, &Index::ZERO, other], out);
        }
        sweep([&own.ceil_div(&block.into())], out, &|out, [number]| {
            let first = number * block;
            let (start, length) = match of_keys {
                true => (first.clone(), (other - &first).maximum(&Index::ZERO)),
                false => (Index::ZERO, (&first + block).minimum(other)),
            };
            let [height, length] = [(own - &first).minimum(&block.into()), length]
                .map(|it| Index::from(out.index(Type::U64, it)));
            fill([&first, &height, &start, &length], out)
        });
    }
}
