//! Describes arrays to the copy engine.

use cudarc::driver::sys::{self, CUtensorMap};
use nestrel_dsl::Result;
use nestrel_dsl::ir::{LINE, TensorMap};

use super::Checked;
use crate::host::{Frame, MapPlan};

const ELEMENT_BYTES: u64 = 2;

pub fn encode(map: &MapPlan, frame: &Frame) -> Result<CUtensorMap> {
    let [mut extents, mut strides] = [[0; TensorMap::MAX_AXES]; 2];
    for (axis, (extent, stride)) in map.axes.iter().enumerate() {
        extents[axis] = extent.count(&frame.registers);
        strides[axis] = stride.count(&frame.registers).wrapping_mul(ELEMENT_BYTES);
    }
    let offset = map.offset.count(&frame.registers).wrapping_mul(ELEMENT_BYTES);
    let (sides, steps) = ([LINE as u32, map.lines, 1, 1, 1], [1; TensorMap::MAX_AXES]);
    let mut encoded = CUtensorMap { opaque: [0; 16] };
    // SAFETY: each list has an entry for every axis, and the call only writes `encoded`.
    unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut encoded,
            sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            map.axes.len() as u32,
            frame.slots[map.slot].address.wrapping_add(offset) as *mut _,
            extents.as_ptr(),
            strides[1..].as_ptr(),
            sides.as_ptr(),
            steps.as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    }
    .or_fail("describe an array to the copy engine")?;
    Ok(encoded)
}
