//! Measures the copy ceiling, and the workloads against their peers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use nestrel::prelude::*;

use crate::catalogue::Workload;
use crate::kernels;
use crate::peers::Peers;
use crate::table::{Peer, Row};
use crate::timing::Method;
use crate::trial::{Prepared, Trial};

pub struct Comparison<'a> {
    pub device: &'a Device,
    pub small: bool,
    pub method: Method,
    /// In GB/s, once it is measured.
    pub ceiling: Option<f64>,
}

impl Comparison<'_> {
    /// GB/s, read and written, of the faster of the driver's copy and ours.
    pub fn measure_ceiling(&self) -> Result<f64> {
        let len = Trial::new(self.device, None, self.small).extent(1 << 28);
        let x = crate::data::random::<f32, 1>(self.device, [len], 0, 0.0, 1.0)?;
        let mut y = self.device.zeros([len])?;
        let mut time = |copy: &dyn Fn(&mut DeviceBuffer<f32, 1>) -> nestrel::Result<()>| {
            let mut batch = |calls| {
                (0..calls).try_for_each(|_| copy(&mut y))?;
                Ok(self.device.synchronize()?)
            };
            batch(1)?;
            self.method.microseconds(batch)
        };
        let driver = time(&|y| y.copy_from(&x))?;
        let ours = time(&|y| kernels::copy(self.device, &x, y))?;
        Ok((2 * len * size_of::<f32>()) as f64 / driver.min(ours) / 1e3)
    }

    /// Compiles the workloads side by side, then times them one at a time on an idle machine.
    pub fn run(
        &self,
        workloads: &[Workload],
        mut peers: Option<&mut Peers>,
        mut report: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let checked = peers.is_some();
        let prepare = |workload: &Workload| {
            catch_unwind(AssertUnwindSafe(|| self.prepare(workload, checked)))
                .unwrap_or_else(|_| Err(anyhow!("it panicked")))
        };
        let prepared: Vec<Result<Prepared>> = match workloads {
            [only] => vec![prepare(only)],
            _ => std::thread::scope(|scope| {
                let threads: Vec<_> =
                    workloads.iter().map(|each| scope.spawn(|| prepare(each))).collect();
                threads.into_iter().map(|each| each.join().expect("panics are caught")).collect()
            }),
        };

        for (workload, ours) in workloads.iter().zip(prepared) {
            report(Row::new(workload.name, |row| {
                row.in_first_group = workload.in_first_group;
                let mut ours = ours?;
                row.work = Some(ours.work);
                row.first_call_ms = ours.first_call_ms.filter(|_| workloads.len() == 1);
                row.estimate = ours.estimate;
                let (microseconds, launches) = ours.measure(self.device, self.method)?;
                (row.microseconds, row.launches) = (Some(microseconds), Some(launches));
                if let Some(peers) = &mut peers {
                    let reply = peers.run(workload, &ours)?;
                    if reply.checked {
                        row.check(reply.error, workload.tolerance);
                    }
                    (row.peers, row.failures) = (reply.peers, reply.failures);
                }
                if let Some(bytes) = ours.bytes_to_copy {
                    let ceiling = self.ceiling.context("the copy ceiling is unknown")?;
                    let microseconds = bytes as f64 / ceiling / 1e3;
                    row.peers.push(Peer { name: "copy".into(), microseconds, first_call_ms: None });
                }
                Ok(())
            }))?;
        }
        Ok(())
    }

    fn prepare(&self, workload: &Workload, checked: bool) -> Result<Prepared> {
        let mut trial = Trial::new(self.device, workload.variant, self.small);
        trial.checked = checked;
        (workload.prepare)(trial)
    }
}
