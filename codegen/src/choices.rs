//! The decisions that a cost model makes, and that tuning may make otherwise.

/// Every option of every decision is legal, so any list of picks gives the same results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choices {
    /// The option taken at each decision, in the order in which they come up. Beyond the end of
    /// the list, the model decides, and its picks are added.
    pub picks: Vec<usize>,
    /// How many options each decision had.
    pub options: Vec<usize>,
    /// Whether to keep to instructions that later cards have too.
    pub portable: bool,
    /// Whether the code may come to run on a card with fewer multiprocessors than the target's.
    pub on_any_card: bool,
    /// The values of the program's integers, as far as they are known. The code is right for others too.
    pub sizes: Vec<Option<i128>>,
    /// Those for which products are planned, if they are not the same.
    pub planned_for: Option<Vec<Option<i128>>>,
    /// The models take every loop to be longer than it is by this power of two. Tests use it to
    /// get the schedules for large work at small sizes.
    pub exaggeration: u32,
}

impl Choices {
    /// The model's own picks, but for these first ones.
    pub fn starting(picks: &[usize]) -> Self {
        Self { picks: picks.to_vec(), ..Self::default() }
    }

    pub fn portable() -> Self {
        Self { portable: true, ..Self::default() }
    }

    pub(crate) fn pick(&mut self, options: usize, usual: usize) -> usize {
        let decision = self.options.len();
        self.options.push(options);
        self.picks.resize(self.picks.len().max(decision + 1), usual);
        self.picks[decision] = self.picks[decision].min(options - 1);
        self.picks[decision]
    }
}
