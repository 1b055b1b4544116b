//! Describes arrays to the copy engine.

use nestrel_dsl::Result;
use nestrel_dsl::ir::{TensorMap, line};

use super::{Checked, EncodedMap, newer};
use crate::host::{Frame, MapPlan};

pub fn encode(map: &MapPlan, frame: &Frame) -> Result<EncodedMap> {
    let bytes = map.element.bytes() as u64;
    let [mut extents, mut strides] = [[0; TensorMap::MAX_AXES]; 2];
    for (axis, (extent, stride)) in map.axes.iter().enumerate() {
        extents[axis] = extent.count(&frame.registers);
        strides[axis] = stride.count(&frame.registers).wrapping_mul(bytes);
    }
    let offset = map.offset.count(&frame.registers).wrapping_mul(bytes);
    let (sides, steps) = (
        [line(map.element) as u32, map.lines.count(&frame.registers) as u32, 1, 1, 1],
        [1; TensorMap::MAX_AXES],
    );
    let mut encoded = EncodedMap::default();
    // SAFETY: each list has an entry for every axis, and the call only writes `encoded`.
    unsafe {
        newer::cuTensorMapEncodeTiled(
            &mut encoded,
            if map.rounds {
                newer::MAP_OF_TF32
            } else {
                newer::MAP_OF_BITS[bytes.ilog2() as usize]
            },
            map.axes.len() as u32,
            frame.slots[map.slot].address.wrapping_add(offset) as *mut _,
            extents.as_ptr(),
            strides[1..].as_ptr(),
            sides.as_ptr(),
            steps.as_ptr(),
            newer::INTERLEAVE_NONE,
            newer::SWIZZLE_128B,
            newer::L2_PROMOTION_128B,
            newer::FILL_NONE,
        )
    }
    .or_fail("describe an array to the copy engine")?;
    Ok(encoded)
}
