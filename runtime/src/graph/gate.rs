//! Keeps a replay apart from other threads' use of its buffers.
//!
//! A graph reaches its buffers without borrowing them. So a replay, and all else that touches a
//! buffer that a graph has recorded, holds the device's gate while it queues its work.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::sync::MutexGuard;

use crate::context::Context;
use crate::lock;

thread_local! {
    static HELD: Cell<bool> = const { Cell::new(false) };
}

pub struct Gate {
    _guard: MutexGuard<'static, ()>,
}

pub fn enter(context: &'static Context) -> Gate {
    let gate = Gate { _guard: lock(&context.gate) };
    HELD.set(true);
    gate
}

pub fn is_held() -> bool {
    HELD.get()
}

impl Drop for Gate {
    fn drop(&mut self) {
        HELD.set(false);
    }
}
