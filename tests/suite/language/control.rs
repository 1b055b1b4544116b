//! Loops, branches and jumps.

const LIMIT: i32 = 9;

twins! {
    pub fn ranges(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let (n, step) = ((x[0] + 8) as usize, (x[1] + 9) as usize % 5 + 1);
        let mut hash = 0i32;
        for i in (2..n).rev() {
            hash = hash.wrapping_mul(31).wrapping_add(i as i32);
        }
        for i in (1..n + 1).step_by(step).rev() {
            hash = hash.wrapping_mul(31).wrapping_add(i as i32);
        }
        for i in (1..=n).rev().step_by(step).step_by(2) {
            y[i] = i as i32;
        }
        for k in x[2]..=x[3] {
            hash = hash.wrapping_mul(31).wrapping_add(k);
        }
        for k in (-3..4).step_by(3) {
            hash ^= k << 4;
        }
        for byte in 250..=u8::MAX {
            hash = hash.wrapping_add(byte.wrapping_add(3) as i32);
        }
        for _ in (n..3).rev().step_by(2) {
            y[0] += 1;
        }
        hash
    }

    pub fn break_and_continue(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let mut sum = 0;
        for i in 0..24 {
            if x[i] < 0 {
                continue;
            }
            if x[i] > 11 && i > 4 {
                break;
            }
            if x[i] % 2 == 0 {
                y[i] = 1;
                if x[i] % 4 == 0 {
                    continue;
                }
                y[i] = 2;
            }
            sum += x[i];
        }
        sum
    }

    pub fn labels(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        'rows: for i in 0..6 {
            'columns: for j in 0..4 {
                for k in 0..j {
                    match x[i * 4 + k] {
                        0 => continue 'columns,
                        1..=3 => continue 'rows,
                        12.. => break 'rows,
                        -8 => break 'columns,
                        _ => y[i * 4 + j] += 1,
                    }
                }
                y[j] += 10;
            }
            y[i] += 100;
        }
        'found: {
            for i in 0..24 {
                if x[i] == 3 {
                    break 'found i as i32;
                }
            }
            -1
        }
    }

    pub fn while_and_loop(x: &[i32; 24], y: &mut [i32; 24]) -> (usize, i32) {
        let mut i = 0;
        while i < 24 && x[i] != 5 {
            i += 1;
            if i % 3 == 0 {
                continue;
            }
            y[i - 1] = x[i - 1];
        }
        let (mut n, mut steps) = (x[4].abs() + 1, 0);
        let length = loop {
            if n == 1 {
                break steps;
            }
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
            steps += 1;
        };
        for k in 0.. {
            if k * k > length {
                y[23] = k;
                break;
            }
        }
        (i, length)
    }

    pub fn early_return(x: &[i32; 24], y: &mut [i32; 24]) -> usize {
        if x[0] == 3 {
            return 99;
        }
        for i in 0..24 {
            for j in 0..i {
                if x[i] + x[j] == 20 {
                    return i * 24 + j;
                }
            }
            y[i] = 1;
        }
        usize::MAX
    }

    pub fn branches_as_values(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        for i in 0..12 {
            let (a, b) = (x[2 * i], x[2 * i + 1]);
            let (low, high) = if a < b { (a, b) } else { (b, a) };
            let gap = if low == high {
                continue;
            } else if high - low > 15 {
                return high;
            } else {
                high - low
            };
            y[i] = gap + if low < 0 { 100 } else { 0 };
        }
        0
    }

    pub fn matches(x: &[i32; 24], y: &mut [i32; 24]) -> u8 {
        for i in 0..24 {
            y[i] = match x[i] {
                i32::MIN..-5 => -1,
                -2 | 0 | 2 => 0,
                LIMIT => 1,
                n @ 3..=6 if n % 2 == 0 => n * 10,
                n if n > LIMIT && x[23 - i] > 0 => n * 100,
                mut other => {
                    other += 1;
                    other
                }
            };
            y[i] += match (x[i] > 0, i % 3) {
                (true, 0) => 1000,
                (false, 1 | 2) => 2000,
                (true, rest) => rest as i32,
                (false, _) => 0,
            };
            if matches!(x[i], 1 | 7..=8 if i > 3) || (10..12).contains(&x[i]) {
                y[i] = -y[i];
            }
        }
        match x[0] as u8 {
            0..=127 => b'a',
            128..=255 => b'b',
        }
    }

    pub fn lazy_operators(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
        let mut effects = 0;
        for i in 0..24 {
            let both = x[i] > 0 && {
                effects += 1;
                100 / x[i] > 20
            };
            let either = x[i] <= 0 || {
                effects += 100;
                x[x[i] as usize] > 2
            };
            y[i] = both as i32 + 2 * either as i32 + 4 * (both ^ !either) as i32;
        }
        effects
    }
}

twins_agree! {
    ranges break_and_continue labels while_and_loop early_return branches_as_values matches
    lazy_operators
}

/// So many exits in a row that they cannot all nest.
mod long {
    macro_rules! long_twins {
        ($($n:literal)*) => {
            twins! {
                pub fn many_exits(x: &[i32; 24], y: &mut [i32; 24]) -> usize {
                    let at = (x[5] + 8) as usize * 3;
                    $(
                        if at == $n {
                            return at;
                        }
                        let at = at + x[$n % 24].unsigned_abs() as usize % 2;
                        y[(at - $n - 1) % 24] += 1;
                    )*
                    at
                }

                pub fn many_arms(x: &[i32; 24], y: &mut [i32; 24]) -> i32 {
                    for i in 0..24 {
                        y[i] = match x[i] * 5 + 3 {
                            $($n => x[$n % 24] + $n,)*
                            _ => -1,
                        };
                    }
                    $(if x[7] * 4 == $n { 1 + $n } else)* { 0 }
                }
            }
        };
    }

    long_twins! {
        0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60
    }

    twins_agree!(many_exits many_arms);
}
