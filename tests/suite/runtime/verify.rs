//! `NESTREL_VERIFY`.

use nestrel::Arg;
use nestrel::prelude::*;
use nestrel_codegen::Choices;
use nestrel_runtime::glue;

use super::{child, passed, refused};

gpu_kernel! {
    fn mean<N>(x: &[f32; N], at: &[u32; 1]) -> f32 {
        let mut sum = x[at[0] as usize];
        for i in 0..N {
            sum += x[i].sin();
        }
        sum / N as f32
    }
}

fn capped(limit: i32) -> nestrel::Result<Kernel> {
    Kernel::build("capped", |b| {
        let x = b.array_mut::<i32, 2>("x", [b.constant(2), b.constant(2)]);
        let flat = x.reshape([b.constant(4)]);
        b.range(0, flat.extent(0)).for_each("i", |i| flat.set([i], flat.get([i]).min(limit)));
    })
}

host_tests! {
    fn right_calls_pass_and_a_wrong_element_is_named() {
        if std::env::var_os("NESTREL_VERIFY").is_none() {
            let test = "runtime::verify::right_calls_pass_and_a_wrong_element_is_named";
            passed(child(test).env("NESTREL_VERIFY", "1").output());
            return Ok(());
        }
        let (device, x) = (Device::simulator(), Vec::from_iter((0..30_000).map(|i| i as f32 * 0.37)));
        mean(&device, &device.upload(&x)?, &[5])?;
        refused(mean(&device, &x, &[30_000]), ErrorKind::OutOfBounds, &["index 30000"]);

        // Another kernel's code, filed under this one's key, stands in for a wrong schedule.
        let (device, kernel) = (Device::cpu(), capped(9)?);
        let code = crate::compiler::cards::executable(&capped(5)?, device.target(), Choices::default())?;
        let file = glue::precompiled(glue::key(kernel.program()?), vec![code]);
        device.load_bytes(&file.to_bytes())?;
        kernel.call(&device, &mut [Arg::array_mut::<i32, 2>(&mut device.upload(&[[1, 2], [3, 4]])?)])?;
        let outcome = kernel.call(&device, &mut [Arg::array_mut::<i32, 2>(&mut device.upload(&[[1, 2], [7, 8]])?)]);
        refused(outcome, ErrorKind::Mismatch, &["`x` at [1, 0] is 5, but 7 in order"]);
    }
}
