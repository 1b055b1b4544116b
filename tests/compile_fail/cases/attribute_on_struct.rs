#[nestrel::kernel]
struct Weights;

fn main() {}
