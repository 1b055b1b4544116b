#[nestrel::kernel]
fn clear<N>(y: &mut [f32; N]) {
    y.fill(0.0);
}

#[nestrel::kernel]
fn f<M, N>(a: &mut [f32; [M, N]]) {
    clear(a);
}

fn main() {}
