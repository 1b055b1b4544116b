//! Recorded steps as a CUDA graph.
//!
//! The nodes are added one by one, since another thread that waits for the whole context would
//! spoil the capture of a stream.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{CudaStream, result, sys};
use nestrel_dsl::Result;

use super::{Checked, LONGEST_PITCH, bind, enter, newer};
use crate::backend::Rows;
use crate::graph::Step;

pub struct Graph {
    stream: Arc<CudaStream>,
    handle: sys::CUgraphExec,
    pub launches: usize,
}

// SAFETY: the driver's handles may move between threads.
unsafe impl Send for Graph {}
// SAFETY: only `Graph::replay` launches it, through `&mut`.
unsafe impl Sync for Graph {}

/// A graph under construction, in which each node follows the one before.
struct Chain {
    graph: sys::CUgraph,
    context: sys::CUcontext,
    last: Option<sys::CUgraphNode>,
    /// Whether that is a launch which lets the next start early, as far as the driver knows of such.
    lets_start: bool,
}

/// Edges to launches that may start early came with CUDA 12.3.
fn has_programmatic_edges() -> bool {
    let mut version = 0;
    // SAFETY: the call only writes the number.
    let _ = unsafe { sys::cuDriverGetVersion(&mut version) };
    version >= 12_030
}

impl Graph {
    pub fn new(stream: &Arc<CudaStream>, steps: &mut [Step]) -> Result<Self> {
        let (queue, context) = (enter(stream)?, stream.context().cu_ctx());
        let mut graph = null_mut();
        // SAFETY: the call only writes the handle.
        unsafe { sys::cuGraphCreate(&mut graph, 0) }.or_fail("make a graph")?;
        let mut chain = Chain { graph, context, last: None, lets_start: false };
        steps.iter_mut().try_for_each(|step| chain.add(step))?;

        let launches = steps.iter().filter(|step| matches!(step, Step::Launch { .. })).count();
        let mut handle = null_mut();
        // SAFETY: the graph is live, and what is made of it does not need it afterwards.
        unsafe {
            sys::cuGraphInstantiateWithFlags(&mut handle, graph, 0).or_fail("finish a graph")?;
            let graph = Self { stream: stream.clone(), handle, launches };
            sys::cuGraphUpload(handle, queue).or_fail("upload a graph").map(|()| graph)
        }
    }

    pub fn launch(&self) -> Result<()> {
        // SAFETY: the handle is live, and its owner keeps the memory and the code alive.
        unsafe { sys::cuGraphLaunch(self.handle, enter(&self.stream)?) }.or_fail("launch a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver lets a running graph finish.
        let _ = bind(self.stream.context())
            .map(|()| unsafe { result::graph::exec_destroy(self.handle) });
    }
}

impl Chain {
    /// `add` takes the new node, the graph, and the node's predecessors with their number.
    fn link(
        &mut self,
        add: impl FnOnce(
            *mut sys::CUgraphNode,
            sys::CUgraph,
            *const sys::CUgraphNode,
            usize,
        ) -> sys::CUresult,
    ) -> Result<()> {
        let mut node = null_mut();
        let before = self.last.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        add(&mut node, self.graph, before, self.last.iter().len()).or_fail("add to a graph")?;
        self.last = Some(node);
        Ok(())
    }

    fn add(&mut self, step: &mut Step) -> Result<()> {
        let (context, lets_start) = (self.context, std::mem::take(&mut self.lets_start));
        match step {
            Step::Launch { of, grid, frame } => {
                let Some(module) = of.code.cuda() else {
                    unreachable!("a recording has one device")
                };
                let site = &of.program[of.plan.launches[grid.position].site];
                let launch = module.prepare(of, *grid, frame).map_err(|error| error.at(site))?;
                let is_cooperative = of.plan.launches[grid.position].is_cooperative;
                let earlier = self.last.take_if(|_| lets_start && grid.is_early);
                self.lets_start =
                    of.plan.launches[grid.position].overlaps && has_programmatic_edges();
                // SAFETY: the driver copies the arguments, which lie in `frame`.
                self.link(|node, graph, before, count| unsafe {
                    match newer::cuGraphAddKernelNode_v2(node, graph, before, count, &launch) {
                        sys::CUresult::CUDA_SUCCESS if is_cooperative => {
                            newer::cuGraphKernelNodeSetAttribute(
                                *node,
                                newer::COOPERATIVE,
                                &newer::ON,
                            )
                        }
                        sys::CUresult::CUDA_SUCCESS if let Some(earlier) = earlier => {
                            newer::cuGraphAddDependencies_v2(
                                graph,
                                &earlier,
                                node,
                                &newer::PROGRAMMATIC_EDGE,
                                1,
                            )
                        }
                        outcome => outcome,
                    }
                })
            }
            &mut Step::Zero { address: dst, bytes: width } => {
                let zero = sys::CUDA_MEMSET_NODE_PARAMS {
                    dst,
                    pitch: 0,
                    value: 0,
                    elementSize: 1,
                    width,
                    height: 1,
                };
                // SAFETY: the driver copies the description.
                self.link(|node, graph, before, count| unsafe {
                    sys::cuGraphAddMemsetNode(node, graph, before, count, &zero, context)
                })
            }
            &mut Step::Copy(rows) => {
                // The driver may refuse pitches that it did not choose itself.
                let is_block = rows.count > 1 && rows.to.1.max(rows.from.1) <= LONGEST_PITCH;
                if is_block && self.copy(rows).is_ok() {
                    return Ok(());
                }
                rows.each().try_for_each(|(to, from)| {
                    self.copy(Rows { to: (to, 0), from: (from, 0), count: 1, ..rows })
                })
            }
        }
    }

    fn copy(&mut self, rows: Rows) -> Result<()> {
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null_mut(),
            srcDevice: rows.from.0,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: rows.from.1,
            srcHeight: rows.count,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: null_mut(),
            dstDevice: rows.to.0,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: rows.to.1,
            dstHeight: rows.count,
            WidthInBytes: rows.bytes,
            Height: rows.count,
            Depth: 1,
        };
        let context = self.context;
        // SAFETY: the driver copies the description.
        self.link(|node, graph, before, count| unsafe {
            sys::cuGraphAddMemcpyNode(node, graph, before, count, &copy, context)
        })
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        let _ = unsafe { result::graph::destroy(self.graph) };
    }
}
