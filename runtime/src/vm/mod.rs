//! A register machine, which runs both host programs and the threads of the simulator.
//!
//! It knows the statements that the two have in common. At any other it pauses, and hands an
//! *effect* to its caller.

#![forbid(unsafe_code)]

mod assemble;
mod poly;

pub use assemble::{Assembler, Dialect, Names};
use nestrel_dsl::ir::{Array, Op, Scalar, SiteId, Type};
use nestrel_dsl::{Error, ErrorKind, Result};
pub use poly::Poly;

/// A position among the registers, each of which holds the bits of a [`Scalar`].
pub type Register = u32;

/// An element of an array.
pub struct Place {
    /// The array's position in [`Names::arrays`].
    pub slot: usize,
    pub offset: Poly,
    pub site: SiteId,
}

/// The arrays that a routine reads and writes.
pub trait Memory {
    fn load(&mut self, place: &Place, offset: i128) -> Result<u64>;
    fn store(&mut self, place: &Place, offset: i128, bits: u64) -> Result<()>;
}

enum Instruction<E> {
    /// `ty` is the type of the first operand.
    Op {
        op: Op,
        to: Register,
        operands: [Register; 3],
        ty: Type,
        result: Type,
    },
    /// `a * b + c` on `f32`, and the next two, are most of what a typical kernel runs.
    FmaF32 {
        to: Register,
        operands: [Register; 3],
    },
    AddF32 {
        to: Register,
        operands: [Register; 3],
    },
    MulF32 {
        to: Register,
        operands: [Register; 3],
    },
    Select {
        to: Register,
        operands: [Register; 3],
    },
    Move {
        to: Register,
        from: Register,
    },
    Index {
        to: Register,
        ty: Type,
        index: Box<Poly>,
    },
    Count {
        to: Register,
        count: Box<Poly>,
    },
    NonNegative {
        to: Register,
        index: Box<Poly>,
    },
    IsZero {
        to: Register,
        index: Box<Poly>,
    },
    Load {
        to: Register,
        from: Box<Place>,
        mask: Register,
    },
    Store {
        to: Box<Place>,
        from: Register,
    },
    /// Adds one to `counter`, and jumps while it is below `limit`.
    Next {
        counter: Register,
        limit: Register,
        target: u32,
    },
    JumpIf {
        condition: Register,
        target: u32,
    },
    JumpUnless {
        condition: Register,
        target: u32,
    },
    Pause(Box<E>),
}

/// An assembled block.
pub struct Routine<E> {
    instructions: Vec<Instruction<E>>,
    /// What the registers hold at the start: the constants, and zeros.
    pub registers: Vec<u64>,
}

impl<E> Routine<E> {
    /// Runs from `position` to the next effect, or to the end.
    #[inline]
    pub fn resume(
        &self,
        position: &mut usize,
        registers: &mut [u64],
        memory: &mut impl Memory,
    ) -> Result<Option<&E>> {
        macro_rules! at {
            ($register:expr) => {
                registers[$register as usize]
            };
        }
        macro_rules! single {
            ($to:ident, $operands:ident, |$a:tt, $b:tt, $c:tt| $value:expr) => {{
                let read = |position: usize| f32::from_bits(at!($operands[position]) as u32);
                let ($a, $b, $c) = (read(0), read(1), read(2));
                at!($to) = f32::to_bits($value).into();
            }};
        }
        let mut next = *position;
        while let Some(instruction) = self.instructions.get(next) {
            next += 1;
            match *instruction {
                Instruction::Op { op, to, operands: [a, b, c], ty, result } => {
                    let read = |register: Register| Scalar { ty, bits: at!(register) };
                    at!(to) = op.eval(&[read(a), read(b), read(c)], result).bits;
                }
                Instruction::FmaF32 { to, operands } => {
                    single!(to, operands, |a, b, c| a.mul_add(b, c));
                }
                Instruction::AddF32 { to, operands } => single!(to, operands, |a, b, _| a + b),
                Instruction::MulF32 { to, operands } => single!(to, operands, |a, b, _| a * b),
                Instruction::Select { to, operands: [condition, a, b] } => {
                    at!(to) = at!(if at!(condition) != 0 { a } else { b });
                }
                Instruction::Move { to, from } => at!(to) = at!(from),
                Instruction::Index { to, ty, ref index } => {
                    at!(to) = Scalar::int(ty, index.eval(registers)).bits;
                }
                Instruction::Count { to, ref count } => at!(to) = count.count(registers),
                Instruction::NonNegative { to, ref index } => {
                    at!(to) = (index.eval(registers) >= 0).into();
                }
                Instruction::IsZero { to, ref index } => {
                    at!(to) = (index.eval(registers) == 0).into();
                }
                Instruction::Load { to, ref from, mask } => {
                    at!(to) = match at!(mask) {
                        0 => 0,
                        _ => memory.load(from, from.offset.eval(registers))?,
                    };
                }
                Instruction::Store { ref to, from } => {
                    memory.store(to, to.offset.eval(registers), at!(from))?;
                }
                Instruction::Next { counter, limit, target } => {
                    at!(counter) += 1;
                    if at!(counter) < at!(limit) {
                        next = target as usize;
                    }
                }
                Instruction::JumpIf { condition, target } => {
                    if at!(condition) != 0 {
                        next = target as usize;
                    }
                }
                Instruction::JumpUnless { condition, target } => {
                    if at!(condition) == 0 {
                        next = target as usize;
                    }
                }
                Instruction::Pause(ref effect) => {
                    *position = next;
                    return Ok(Some(effect));
                }
            }
        }
        *position = next;
        Ok(None)
    }
}

/// The error for an access that no check guarded.
#[cold]
pub fn out_of_bounds(array: &Array, offset: i128, len: usize) -> Error {
    let name = &array.name;
    let message = format!("an access to element {offset} of `{name}`, which has {len} elements");
    Error::new(ErrorKind::Driver, message)
}

#[cold]
pub fn unwritten(array: &Array, offset: usize) -> Error {
    let message = format!("a read of element {offset} of `{}`, which is unwritten", array.name);
    Error::new(ErrorKind::Driver, message)
}
