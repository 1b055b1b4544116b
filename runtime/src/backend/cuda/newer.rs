//! The driver's functions that cudarc has only for some versions of CUDA. Which version that is, is for the
//! user's crate or toolkit to say, so these are declared here, under the names that every driver keeps.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUcontext, CUevent, CUfunction, CUgraph, CUgraphNode, CUresult, CUstream,
};

/// `CUtensorMap`
#[derive(Clone, Copy, Default)]
#[repr(C, align(128))]
pub struct EncodedMap([u64; 16]);

/// `CUDA_KERNEL_NODE_PARAMS_v2`
#[repr(C)]
pub struct KernelNode {
    pub function: CUfunction,
    pub grid: Shape,
    pub arguments: *mut *mut c_void,
    pub extra: *mut *mut c_void,
    pub kernel: *mut c_void,
    pub context: CUcontext,
}

/// What two of the driver's structs have in common.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Shape {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

/// `CUlaunchConfig`
#[repr(C)]
pub struct Config {
    pub grid: Shape,
    pub stream: CUstream,
    pub attributes: *const Attribute,
    pub count: u32,
}

/// `CUlaunchAttribute`
#[repr(C)]
pub struct Attribute {
    pub id: u32,
    pub value: Setting,
}

/// `CUlaunchAttributeValue`
#[repr(C, align(8))]
pub struct Setting([c_int; 16]);

pub const ON: Setting = Setting([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
pub const COOPERATIVE: u32 = 2;
pub const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
/// The `CUgraphEdgeData` of an edge to a launch that may start once the one before lets it.
pub const PROGRAMMATIC_EDGE: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];

/// For elements of 1, 2 and 4 bytes.
pub const MAP_OF_BITS: [u32; 3] = [0, 1, 2];
pub const MAP_OF_TF32: u32 = 11;
pub const INTERLEAVE_NONE: u32 = 0;
pub const SWIZZLE_128B: u32 = 3;
pub const L2_PROMOTION_128B: u32 = 2;
pub const FILL_NONE: u32 = 0;

macro_rules! functions {
    ($($name:ident($($param:ident: $ty:ty),* $(,)?);)*) => {$(
        /// # Safety
        /// As for the driver's function.
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub unsafe fn $name($($param: $ty),*) -> CUresult {
            static FOUND: OnceLock<Option<unsafe extern "C" fn($($ty),*) -> CUresult>> = OnceLock::new();
            // SAFETY: the function has this type, and the driver is never unloaded.
            let find = || unsafe { super::open::driver()?.get(stringify!($name)).ok().map(|it| *it) };
            // SAFETY: the caller's promise.
            FOUND.get_or_init(find).map_or(CUresult::CUDA_ERROR_NOT_FOUND, |it| unsafe { it($($param),*) })
        }
    )*};
}

functions! {
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuLaunchKernelEx(config: *const Config, function: CUfunction, arguments: *mut *mut c_void, extra: *mut *mut c_void);
    cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, before: *const CUgraphNode, count: usize, launch: *const KernelNode,
    );
    cuGraphKernelNodeSetAttribute(node: CUgraphNode, id: u32, value: *const Setting);
    cuGraphAddDependencies_v2(
        graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode, edges: *const [u8; 8], count: usize,
    );
    cuTensorMapEncodeTiled(
        map: *mut EncodedMap, element: u32, rank: u32, address: *mut c_void, extents: *const u64,
        strides: *const u64, sides: *const u32, steps: *const u32, interleave: u32, swizzle: u32, promotion: u32,
        fill: u32,
    );
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys::{
        self, CUDA_KERNEL_NODE_PARAMS as Node, CUlaunchAttributeID as Id, CUlaunchConfig,
    };

    use super::*;

    macro_rules! alike {
        ($ours:ty, $theirs:ty $(, $($own:ident).+ $other:ident)*) => {
            assert_eq!(size_of::<$ours>(), size_of::<$theirs>());
            assert!(align_of::<$ours>() >= align_of::<$theirs>());
            $(assert_eq!(offset_of!($ours, $($own).+), offset_of!($theirs, $other));)*
        };
    }

    #[test]
    fn the_layouts_are_the_drivers() {
        alike!(EncodedMap, sys::CUtensorMap);
        alike!(Setting, sys::CUlaunchAttributeValue);
        alike!(Attribute, sys::CUlaunchAttribute, id id, value value);
        alike!(
            KernelNode, Node, function func, grid.blocks gridDimX, grid.threads blockDimX,
            grid.shared_bytes sharedMemBytes, arguments kernelParams, extra extra, kernel kern, context ctx
        );
        alike!(
            Config, CUlaunchConfig, grid.blocks gridDimX, grid.threads blockDimX,
            grid.shared_bytes sharedMemBytes, stream hStream, attributes attrs, count numAttrs
        );
    }

    #[test]
    fn the_constants_are_the_drivers() {
        assert_eq!(COOPERATIVE, Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32);
        assert_eq!(
            PROGRAMMATIC_STREAM_SERIALIZATION,
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32
        );
        use sys::CUtensorMapDataType::*;
        let bits = [
            CU_TENSOR_MAP_DATA_TYPE_UINT8,
            CU_TENSOR_MAP_DATA_TYPE_UINT16,
            CU_TENSOR_MAP_DATA_TYPE_UINT32,
        ];
        assert_eq!(MAP_OF_BITS, bits.map(|it| it as u32));
        assert_eq!(MAP_OF_TF32, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 as u32);
        assert_eq!(
            INTERLEAVE_NONE,
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE as u32
        );
        assert_eq!(SWIZZLE_128B, sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B as u32);
        assert_eq!(
            L2_PROMOTION_128B,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B as u32
        );
        assert_eq!(
            FILL_NONE,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE as u32
        );
        let edge = sys::CUgraphEdgeData {
            from_port: sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
            to_port: 0,
            type_: sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
            reserved: [0; 5],
        };
        // SAFETY: the struct is eight plain bytes.
        assert_eq!(PROGRAMMATIC_EDGE, unsafe {
            std::mem::transmute::<sys::CUgraphEdgeData, [u8; 8]>(edge)
        });
    }
}
