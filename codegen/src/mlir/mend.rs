//! Rewrites the PTX instructions that `ptxas` 13.0 compiles wrongly.

pub fn mend(ptx: &str) -> String {
    let mend = |line: &str| {
        let (name, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
        let (to, from) = operands.trim().split_once(", ")?;
        short_negation(name, to, from).or_else(|| narrowing_store(name, to, from))
    };
    ptx.split_inclusive('\n').map(|line| mend(line).unwrap_or_else(|| line.into())).collect()
}

/// It computes `neg.s16` and `abs.s16` in 32 bits, and does not wrap the result for -32768.
fn short_negation(name: &str, to: &str, from: &str) -> Option<String> {
    match name {
        "neg.s16" => Some(format!("\tmul.lo.s16 {to}, {from}, -1;\n")),
        "abs.s16" => Some(format!(
            "\t{{ .reg .b16 minus; mul.lo.s16 minus, {from}, -1; max.s16 {to}, {from}, minus; }}\n"
        )),
        _ => None,
    }
}

/// Told to store the low bits of a register that holds a float, it converts the float instead.
fn narrowing_store(name: &str, to: &str, from: &str) -> Option<String> {
    let (_, kind) = name.strip_prefix("st.")?.rsplit_once('.')?;
    let stored: u32 = kind.strip_prefix(['b', 'u', 's'])?.parse().ok()?;
    let lanes = from.strip_prefix('{').and_then(|lanes| lanes.strip_suffix('}'));
    let (low, mut cuts, mut operands) = (stored.max(16), String::new(), Vec::new());
    for (lane, from) in lanes.unwrap_or(from).split(',').map(str::trim).enumerate() {
        let held = match from.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "%rd" => 64,
            "%r" => 32,
            "%rs" => 16,
            _ => 0,
        };
        if held <= stored {
            operands.push(from.to_owned());
            continue;
        }
        let cut = match held {
            16 => format!("and.b16 low{lane}, {from}, 255"),
            _ => format!("cvt.u{low}.u{held} low{lane}, {from}"),
        };
        cuts += &format!(".reg .b{low} low{lane}; {cut}; ");
        operands.push(format!("low{lane}"));
    }
    let operands = operands.join(", ");
    let operands = if lanes.is_some() { format!("{{{operands}}}") } else { operands };
    (!cuts.is_empty()).then(|| format!("\t{{ {cuts}{name} {to}, {operands}; }}\n"))
}

#[cfg(test)]
mod tests {
    use super::mend;

    #[test]
    fn only_stores_of_part_of_a_register_change() {
        let whole = "\tst.global.b32 \t[%rd1], %r2;\n\tst.global.v2.b32 \t[%rd1], {%r2, %r3};\n";
        assert_eq!(mend(whole), whole);
        assert_eq!(
            mend("\tst.shared.b8 \t[%r1+4], %rd23;\n"),
            "\t{ .reg .b16 low0; cvt.u16.u64 low0, %rd23; st.shared.b8 [%r1+4], low0; }\n"
        );
        assert_eq!(
            mend("\tst.global.v2.b8 \t[%rd1], {7, %rs2};\n"),
            "\t{ .reg .b16 low1; and.b16 low1, %rs2, 255; st.global.v2.b8 [%rd1], {7, low1}; }\n"
        );
    }
}
