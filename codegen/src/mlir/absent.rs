//! What stands in for all that links MLIR, in a build of the docs.

use nestrel_dsl::{Error, ErrorKind, Result};

pub fn missing<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Compile, "this build has no MLIR; turn on nestrel's feature `jit`"))
}

pub mod cpu {
    pub enum CpuCode {}

    pub type CpuEntry = unsafe extern "C" fn(*mut *mut std::ffi::c_void);

    impl CpuCode {
        pub fn load(_: &str) -> super::Result<Self> {
            super::missing()
        }

        pub fn entry(&self, _: &str) -> Option<CpuEntry> {
            match *self {}
        }
    }
}

pub mod nvptx {
    use nestrel_dsl::{Gpu, Result};

    pub fn nvvm(_: &str, _: &Gpu) -> Result<String> {
        super::missing()
    }

    pub use nvvm as ptx;

    pub fn cubin(_: &str, _: &Gpu) -> Result<Vec<u8>> {
        super::missing()
    }
}

pub mod session {
    pub struct Session;

    impl Session {
        pub fn new() -> Self {
            Self
        }

        pub fn parse(&self, _: &str) -> super::Result<()> {
            super::missing()
        }

        pub fn print(&self, (): &()) -> super::Result<String> {
            super::missing()
        }
    }
}
