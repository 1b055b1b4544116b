//! What a stream has done so far.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a [`Device`](crate::Device) and its clones have done since it was made.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counters {
            /// What has been done between `earlier` and this reading.
            #[must_use]
            pub fn since(&self, earlier: &Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }

        #[derive(Default)]
        pub struct Tally {
            $(pub $name: Counter,)*
        }

        impl Tally {
            pub fn read(&self) -> Counters {
                Counters { $($name: self.$name.0.load(Ordering::Relaxed),)* }
            }
        }
    };
}

counters! {
    /// Arrays copied from the host to the device.
    uploads,
    /// The bytes in those arrays.
    uploaded_bytes,
    /// Arrays copied from the device to the host. Looking for a kernel's fault does not count.
    downloads,
    /// The bytes in those arrays.
    downloaded_bytes,
    /// Kernel launches.
    launches,
    /// Times that the host has waited for the device to finish.
    waits,
    /// Allocations that the pool could not serve from idle memory.
    allocations,
    /// Runs of the compiler.
    compilations,
    /// Variants of kernels that were read from the cache on disk.
    cache_hits,
}
