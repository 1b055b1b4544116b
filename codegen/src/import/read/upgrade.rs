//! Rewrites what older versions of MLIR accepted, where it has one meaning today.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::mlir::Complaint;
use super::text::{closing, replace_each};

/// Longer lines hold data, and are left alone.
const MAX_LINE: usize = 1 << 14;

/// A word that a line must hold, a pattern, and its replacement.
const SPELLINGS: &[(&str, &str, &str)] = &[
    ("func", r"(^|\s)(?:builtin\.)?func(\s+(?:\w+\s+)?@)", "${1}func.func$2"),
    ("std.", r"\bstd\.", ""),
    ("loop.", r"\bloop\.(for|if|yield|parallel)\b", "scf.$1"),
    ("constant", r"(%\S+\s*=\s*)constant(\s+[^@\s])", "${1}arith.constant$2"),
    (
        "=",
        concat!(
            r"(%\S+\s*=\s*)((?:add|sub|mul|cmp)[fi]|divf|remf|negf|select|index_cast|sitofp|uitofp",
            r"|fptosi|fptoui|trunci)(\s)"
        ),
        "${1}arith.$2$3",
    ),
    ("=", r"(%\S+\s*=\s*)(and|or|xor)(\s)", "${1}arith.${2}i$3"),
    ("signed", r"=\s*(div|rem)i_([su])n?s?igned\b", "= arith.$1${2}i"),
    ("exti", r"=\s*sexti\b", "= arith.extsi"),
    ("exti", r"=\s*zexti\b", "= arith.extui"),
    ("fp", r"=\s*fp(ext|trunc)\b", "= arith.${1}f"),
    ("=", r"(%\S+\s*=\s*)(absf|exp|log|sqrt|rsqrt|tanh|sin|cos)(\s+%)", "${1}math.$2$3"),
    ("=", r"(%\S+\s*=\s*)(alloca?|load|dim|subview|view)([\s(])", "${1}memref.$2$3"),
    ("%", r"^(\s*)(store|dealloc)(\s+%)", "${1}memref.$2$3"),
    ("memref_cast", r"\bmemref_cast\b", "memref.cast"),
    ("arith.m", r"\barith\.(max|min)f\b", "arith.${1}imumf"),
    ("math.abs", r"\bmath\.abs\b", "math.absf"),
    (
        "strides:",
        r"offset:\s*([-?\d]+),\s*strides:\s*(\[[^\]]*\])\s*([>,]\s*[\d#]|>)",
        "strided<$2, offset: $1>$3",
    ),
    ("strides:", r"(memref<[^<>]*),\s*strides:\s*(\[[^\]]*\])>", "$1, strided<$2>>"),
    ("dimension", r#"\bdimension\s*=\s*"([xyz])""#, "dimension = #gpu<dim $1>"),
    ("op", r#"([{,]\s*)op\s*=\s*"(add|mul|and|or|xor)""#, "${1}op = #gpu<all_reduce_op $2>"),
    ("gpu.shuffle", r"gpu\.shuffle\s+(%[^:]*?)\s+(xor|up|down|idx)\s*:", "gpu.shuffle $2 $1 :"),
    ("gpu.printf", r"(gpu\.printf\s+[^\s,]+)\s+%", "$1, %"),
    ("scf.reduce", r"scf\.reduce\((%[^\s,:)]+)\)\s*:\s*(\w+)", "scf.reduce($1 : $2)"),
    ("linalg.init_tensor", r"linalg\.init_tensor\s*\[[\d,\s]*\]", "tensor.empty()"),
    (
        "vector.splat",
        r"vector\.splat\s+(%\S+)\s*:\s*(vector<(?:\d+x)*(\w+)>)",
        "vector.broadcast $1 : $3 to $2",
    ),
    ("llvm.data_layout", r"\bllvm\.data_layout\b", "ignored.data_layout"),
];

macro_rules! regex {
    ($pattern:expr) => {{
        static REGEX: LazyLock<Regex> = LazyLock::new(|| compile($pattern));
        &*REGEX
    }};
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are valid")
}

/// Code that may get past `complaint`, if there is any.
pub fn mend(code: &str, complaint: &Complaint, is_first: bool) -> Option<String> {
    let changed = |mended: String| (mended != code).then_some(mended);
    let general = if is_first { changed(respell(code)) } else { None };
    general.or_else(|| match &complaint.message {
        message if message.contains("symbol") => changed(symbols_as_dimensions(code)),
        message => changed(with_offset(code, complaint.line?, message)?),
    })
}

fn each_line(code: &str, edit: impl Fn(String) -> String) -> String {
    let edit = |line: &str| if line.len() > MAX_LINE { line.into() } else { edit(line.into()) };
    code.split_inclusive('\n').map(edit).collect()
}

fn respell(code: &str) -> String {
    let rules: Vec<_> =
        SPELLINGS.iter().map(|&(word, from, to)| (word, compile(from), to)).collect();
    let code = without_parallel_yields(&without_transforms(&without_data_layout(code)));
    each_line(&code, |mut line| {
        for (word, from, to) in &rules {
            if line.contains(word) {
                line = from.replace_all(&line, *to).into_owned();
            }
        }
        with_output_shape(&line).unwrap_or(line)
    })
}

fn without_data_layout(code: &str) -> String {
    const NAME: &str = "dlti.dl_spec =";
    replace_each(code, NAME, |start| {
        let open = start + code[start..].find('<')?;
        let is_inline = code[start + NAME.len()..open].trim() == "#dlti.dl_spec";
        is_inline.then_some((start..closing(code, open)?, "ignored.dl_spec".into()))
    })
}

/// Drops transform scripts, whose operations change with every release and never run.
fn without_transforms(code: &str) -> String {
    ["transform.named_sequence", "transform.sequence"].into_iter().fold(
        code.into(),
        |code, name| {
            replace_each(&code, name, |start| {
                let ends_line =
                    |&at: &usize| code[at + 1..].trim_start_matches([' ', '\t']).starts_with('\n');
                let open =
                    code[start..].match_indices('{').map(|(at, _)| start + at).find(ends_line)?;
                Some((start..closing(&code, open)?, String::new()))
            })
        },
    )
}

/// `scf.parallel` used to end with `scf.yield`.
fn without_parallel_yields(code: &str) -> String {
    replace_each(code, "scf.parallel", |start| {
        let end = closing(code, start + code[start..].find('{')?)? - 1;
        let kept = code[..end].trim_end().strip_suffix("scf.yield")?;
        Some((kept.len()..end, String::new()))
    })
}

/// Gives `expand_shape` the `output_shape` that used to be implied by its types.
fn with_output_shape(line: &str) -> Option<String> {
    let pattern = regex!(
        r"%(\S+)\s*=\s*(memref|tensor)\.expand_shape\s+(%\S+)\s*\[([\[\]\d,\s]*)\]\s*(:\s*(.*?)\s+into\s+\w+<((?:[\d?]+x)*))"
    );
    let found = pattern.captures(line.contains("expand_shape").then_some(line)?)?;
    let [name, dialect, source, groups, types, from, shape] =
        [1, 2, 3, 4, 5, 6, 7].map(|group| &found[group]);
    let mut extents: Vec<_> = shape.split_terminator('x').map(String::from).collect();
    let mut computed = String::new();
    for (axis, group) in groups.split_terminator(']').enumerate() {
        let axes = group
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|axis| axis.parse::<usize>().ok());
        let (open, fixed): (Vec<_>, Vec<_>) =
            axes.partition(|&at| extents.get(at).is_some_and(|n| n == "?"));
        if let [at] = open[..] {
            let divisor = fixed
                .iter()
                .try_fold(1u64, |n, &at| n.checked_mul(extents.get(at)?.parse().ok()?))?;
            let size = format!("%size.{name}.{at}");
            computed += &format!(
                "{size}.axis = arith.constant {axis} : index {size}.by = arith.constant {divisor} : index \
                 {size}.all = {dialect}.dim {source}, {size}.axis : {from} \
                 {size} = arith.divui {size}.all, {size}.by : index "
            );
            extents[at] = size;
        }
    }
    let (whole, extents) = (found.get(0)?, extents.join(", "));
    let (before, after) = (&line[..whole.start()], &line[whole.end()..]);
    Some(format!(
        "{before}{computed}%{name} = {dialect}.expand_shape {source} [{groups}] output_shape [{extents}] {types}{after}"
    ))
}

/// Makes every affine symbol a dimension where it can be one, so that a loop counter may stand there.
fn symbols_as_dimensions(code: &str) -> String {
    let needs_symbols = |text: &str| regex!(r"(\*|mod|div)\s*[(a-zA-Z]").is_match(text);
    let definitions = code.lines().filter(|line| line.starts_with('#') && line.len() <= MAX_LINE);
    let kept: Vec<_> = definitions
        .filter(|line| needs_symbols(line))
        .filter_map(|line| line.split([' ', '=']).next())
        .collect();
    let lists = regex!(r"(affine_(?:map|set)<|#[\w.$]+|\)>)\(([^()]*)\)\s*\[([^\]]*)\]");
    each_line(code, |line| {
        if !line.contains("affine")
            || needs_symbols(&line.replace("symbol(", "(symbol"))
            || line.contains("memref<") && line.contains("affine_map")
        {
            return line;
        }
        let line = lists.replace_all(&line, |found: &Captures<'_>| {
            let comma =
                if found[2].trim().is_empty() || found[3].trim().is_empty() { "" } else { ", " };
            match kept.contains(&&found[1]) {
                true => found[0].to_string(),
                false => format!("{}({}{comma}{})", &found[1], &found[2], &found[3]),
            }
        });
        let mut line = line.replace("symbol(", "(");
        if line.contains("affine.for") {
            for bound in
                [regex!(r"(=\s*)(%[\w.$#]+)(\s+to\s)"), regex!(r"(\sto\s+)(%[\w.$#]+)(\s)")]
            {
                line = bound.replace(&line, "${1}affine_map<(d) -> (d)>($2)$3").into_owned();
            }
        }
        line
    })
}

/// Adds the offset that the verifier expects to a strided type that was written without one.
fn with_offset(code: &str, line: u32, message: &str) -> Option<String> {
    let expected = &regex!(r"offset(?: =|:) (dynamic|\?|\d+)").captures(message)?[1];
    let line = code.lines().nth(line.checked_sub(1)? as usize)?;
    let found =
        regex!(r"(memref<[^<>]*strided<\[[^\]]*\])>").captures(&line[line.rfind("memref<")?..])?;
    Some(code.replace(
        &found[0],
        &format!("{}, offset: {}>", &found[1], expected.replace("dynamic", "?")),
    ))
}
