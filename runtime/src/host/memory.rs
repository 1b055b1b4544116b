//! The arrays whose elements the host loads and stores.

use nestrel_dsl::ir::Array;
use nestrel_dsl::{Error, Result};

use super::{Loaded, Slot};
use crate::vm::{self, Memory, Place};

pub struct HostMemory<'m> {
    pub loaded: &'m Loaded,
    pub slots: &'m mut [Slot],
    pub faulted: bool,
}

impl HostMemory<'_> {
    #[cold]
    fn report(&self, place: &Place, error: impl FnOnce(&Array) -> Error) -> Error {
        let Loaded { program, plan, .. } = self.loaded;
        error(&program[plan.names.arrays[place.slot]]).at(&program[place.site])
    }

    #[inline]
    fn position(&self, place: &Place, offset: i128) -> Result<usize> {
        let slot = &self.slots[place.slot];
        (slot.position(offset))
            .ok_or_else(|| self.report(place, |array| vm::out_of_bounds(array, offset, slot.len)))
    }
}

impl Memory for HostMemory<'_> {
    #[inline]
    fn load(&mut self, place: &Place, offset: i128) -> Result<u64> {
        let (slot, position) = (&self.slots[place.slot], self.position(place, offset)?);
        if slot.is_unwritten(position) && !self.faulted {
            return Err(self.report(place, |array| vm::unwritten(array, position)));
        }
        // SAFETY: the plan keeps every array that the host touches in dense host memory.
        Ok(unsafe { slot.read(position) })
    }

    #[inline]
    fn store(&mut self, place: &Place, offset: i128, bits: u64) -> Result<()> {
        let position = self.position(place, offset)?;
        // SAFETY: as in `load`; the verifier allows no store to a table or an immutable argument.
        unsafe { self.slots[place.slot].write(position, bits) };
        Ok(())
    }
}
