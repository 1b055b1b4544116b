//! The state of one call.

use super::plan::{LaunchPlan, Operand};
use crate::backend::cuda::EncodedMap;
use crate::memory::Block;

#[derive(Default)]
pub struct Frame {
    pub registers: Vec<u64>,
    pub slots: Vec<Slot>,
    /// On the simulator, whether a launch has recorded a fault.
    pub faulted: bool,
    /// The addresses of a launch's arguments, kept here so that a launch allocates nothing.
    pointers: Vec<usize>,
    /// On a GPU, the tensor maps of the launch that is being made.
    pub maps: Vec<EncodedMap>,
}

/// An array during a call.
#[derive(Default)]
pub struct Slot {
    pub address: u64,
    /// The number of elements from the first to the last, with any gaps. Zero while there is none.
    pub len: usize,
    pub width: usize,
    pub on_device: bool,
    /// For a parameter or a table, the memory that serves as its twin as it lies, and its length.
    pub resident: Option<(u64, usize)>,
    /// The argument that copies go to and from, where the slot is not that dense memory itself.
    pub argument: Option<usize>,
    /// On the simulator, which elements have been written. Empty where all have.
    pub written: Vec<bool>,
    /// The memory that the slot owns, on either side.
    pub block: Option<Block>,
    pub storage: Vec<u64>,
}

impl Frame {
    /// What a launch needs to run later, which owns no memory.
    pub fn snapshot(&self) -> Self {
        let slots = self.slots.iter().map(|&Slot { address, len, width, .. }| Slot {
            address,
            len,
            width,
            ..Slot::default()
        });
        Self { registers: self.registers.clone(), slots: slots.collect(), ..Self::default() }
    }

    /// The addresses of a launch's arguments. Each points to eight bytes, the lowest first, so it
    /// serves as a pointer to a narrower value too.
    pub fn arguments(&mut self, launch: &LaunchPlan) -> &mut [usize] {
        self.pointers.clear();
        self.pointers.extend(launch.args.iter().map(|arg| match *arg {
            Operand::Address(slot) => &raw const self.slots[slot].address as usize,
            Operand::Register(register) => &raw const self.registers[register as usize] as usize,
        }));
        self.pointers.extend(self.maps.iter().map(|map| std::ptr::from_ref(map) as usize));
        &mut self.pointers
    }
}

impl Slot {
    /// # Safety
    /// The slot's memory must be live and addressable by the host, and `position` below `len`.
    #[inline]
    pub unsafe fn read(&self, position: usize) -> u64 {
        let at = self.address as usize + position * self.width;
        // SAFETY: the caller's promise.
        unsafe {
            match self.width {
                4 => (at as *const u32).read_unaligned().into(),
                8 => (at as *const u64).read_unaligned(),
                2 => (at as *const u16).read_unaligned().into(),
                _ => (at as *const u8).read().into(),
            }
        }
    }

    /// # Safety
    /// As for [`Slot::read`], and the memory must be writable.
    #[inline]
    pub unsafe fn write(&mut self, position: usize, bits: u64) {
        if let Some(written) = self.written.get_mut(position) {
            *written = true;
        }
        let at = self.address as usize + position * self.width;
        // SAFETY: the caller's promise.
        unsafe {
            match self.width {
                4 => (at as *mut u32).write_unaligned(bits as u32),
                8 => (at as *mut u64).write_unaligned(bits),
                2 => (at as *mut u16).write_unaligned(bits as u16),
                _ => (at as *mut u8).write(bits as u8),
            }
        }
    }

    #[inline]
    pub fn position(&self, offset: i128) -> Option<usize> {
        ((offset as u128) < self.len as u128).then_some(offset as usize)
    }

    #[inline]
    pub fn is_unwritten(&self, position: usize) -> bool {
        self.written.get(position) == Some(&false)
    }

    /// Gives the slot `len` zeroed elements of its own in host memory.
    pub fn make_on_host(&mut self, len: usize, width: usize) -> nestrel_dsl::Result<()> {
        self.reserve_on_host(len, width).map(|()| self.fill())
    }

    /// As [`Slot::make_on_host`], but nothing may use the elements before [`Slot::fill`].
    pub fn reserve_on_host(&mut self, len: usize, width: usize) -> nestrel_dsl::Result<()> {
        crate::memory::make_room(&mut self.storage, (len * width).div_ceil(8))?;
        (self.address, self.len, self.width) = (self.storage.as_mut_ptr() as u64, len, width);
        Ok(())
    }

    /// Zeroes the elements that are only reserved so far, if there are any.
    pub fn fill(&mut self) {
        if self.storage.capacity() > 0 {
            self.storage.resize((self.len * self.width).div_ceil(8), 0);
        }
    }
}
