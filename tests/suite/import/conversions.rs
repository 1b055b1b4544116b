//! Conversions that round once, and operations that upstream's passes cannot be shown.

use nestrel::Arg;
use nestrel::prelude::*;

fn function(parameters: &str, operation: &str, result: &str) -> nestrel::Result<Kernel> {
    Kernel::from_mlir(format!(
        "func.func @main({parameters}) -> {result} {{\n%r = {operation}\nreturn %r : {result}\n}}"
    ))
}

device_tests! {
    fn integers_round_to_bf16_once(device) {
        let narrow = function("%x: i32", "arith.sitofp %x : i32 to bf16", "bf16")?;
        for (x, expected) in [(16_842_753, 16_908_288.0), (-16_842_753, -16_908_288.0), (16_842_752, 16_777_216.0)] {
            assert_eq!(narrow.call(device, &mut [Arg::scalar::<i32>(x)])?.scalar::<bf16>(0)?.to_f64(), expected);
        }
        // Just above a tie, by less than an `f64` can hold.
        let (tie, above) = ((1i64 << 60) + (1 << 52), 2f64.powi(60) + 2f64.powi(53));
        let cases = [
            ("sitofp", tie + 1, above), ("sitofp", -tie - 1, -above), ("sitofp", tie, 2f64.powi(60)),
            ("sitofp", 257, 256.0), ("uitofp", (tie << 3) + 1, 8.0 * above),
        ];
        for (name, x, expected) in cases {
            let wide = function("%x: i64", &format!("arith.{name} %x : i64 to bf16"), "bf16")?;
            assert_eq!(wide.call(device, &mut [Arg::scalar(x)])?.scalar::<bf16>(0)?.to_f64(), expected);
        }
    }

    fn a_long_odd_power_keeps_the_sign(device) {
        let power = function("%x: f64, %n: i64", "math.fpowi %x, %n : f64, i64", "f64")?;
        let odd = (1i64 << 53) + 1;
        for (x, n, expected) in [(-1.0, odd, -1.0), (-1.0, odd + 1, 1.0), (-2.0, odd, f64::NEG_INFINITY), (-2.0, -3, -0.125)] {
            assert_eq!(power.call(device, &mut [Arg::scalar(x), Arg::scalar(n)])?.scalar::<f64>(0)?, expected);
        }
    }
}

host_tests! {
    fn an_unknown_operation_with_a_region_is_named() {
        let error = Kernel::from_mlir(include_str!("cases/unknown_op_with_region.mlir")).unwrap_err();
        assert!(error.to_string().contains(":2: `foo.fold` is not supported"), "{error}");
    }
}
