//! What every pass is given besides the program.

use nestrel_dsl::ir::{ArrayId, MAX_COUNT, Program};
use nestrel_dsl::{Assumptions, Target};

use crate::Choices;
use crate::analysis::facts::Facts;
use crate::analysis::interval::Interval;
use crate::machine::Machine;
use crate::notes::Notes;

/// Enough to fill the vectors and even out the cores of any CPU.
const CPU_WORKERS: f64 = 16_384.0;

/// What passes know besides the program, and the few things that they leave for later ones.
pub struct Context {
    pub target: Target,
    /// None for the CPU.
    pub machine: Option<Machine>,
    pub assumptions: Assumptions,
    pub choices: Choices,
    pub notes: Notes,
    /// The arguments and results that are wholly written before anything reads them.
    pub overwritten: Vec<ArrayId>,
    /// Whether the user keeps some array on chip, which can put everything into one launch.
    pub is_on_chip: bool,
    /// Where launches record a fault, if any can have one.
    pub fault_record: Option<ArrayId>,
}

impl Context {
    pub fn new(target: &Target, assumptions: &Assumptions) -> Self {
        let (target, assumptions) = (target.clone(), assumptions.clone());
        Self {
            machine: Machine::of(&target),
            target,
            assumptions,
            choices: Choices::default(),
            notes: Notes::default(),
            overwritten: Vec::new(),
            is_on_chip: false,
            fault_record: None,
        }
    }

    /// With this many iterations of parallel loops around it, a loop may as well stay in order.
    pub fn ample_workers(&self) -> f64 {
        self.machine.as_ref().map_or(CPU_WORKERS, Machine::cores)
    }

    /// What holds when `program` starts.
    pub fn facts(&self, program: &Program) -> Facts {
        let mut facts = Facts::exaggerating(self.choices.exaggeration);
        for ((_, var), range) in program.signature.integers().zip(&self.assumptions.ranges) {
            facts.set_range(var, Interval { min: range.min, max: range.max });
        }
        for &stride in program.arrays.iter().flat_map(|array| &array.strides) {
            facts.set_range(stride, Interval { min: 0, max: MAX_COUNT });
        }
        facts.assume_arguments(program);
        facts
    }
}
