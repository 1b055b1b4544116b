//! Makes a kernel and a plain Rust function of one text.

/// Declares `ALL`, with an `Algorithm` for each function.
///
/// Sizes, and scalars in braces, come with their values. An array holds noise, unless `= start` maps each
/// index and its noise to something else. `=> test` says which of its elements can be compared.
macro_rules! algorithms {
    ($(
        $(#[$doc:meta])*
        fn $name:ident<$($size:ident = $large:literal),+ $(; $steps:ident = $count:literal)?>(
            $({ $($scalar:ident: $kind:ident = $value:literal),+ },)?
            $($array:ident: &$($mutable:ident)? [$ty:ident; $shape:tt]
                $(= $start:expr)? $(=> $determined:expr)?),+ $(,)?
        ) $body:block
    )*) => {
        ::nestrel::gpu_kernel! {$(
            $(#[$doc])*
            fn $name<$($size),+>(
                $($steps: usize,)? $($($scalar: $kind,)+)? $($array: &$($mutable)? [$ty; $shape]),+
            ) $body
        )*}

        // Each array is a parameter of its own, so that rustc knows that none overlap.
        #[allow(non_snake_case, unused_assignments, clippy::too_many_arguments)]
        #[allow(clippy::assign_op_pattern, reason = "the same text is a kernel")]
        mod plain {$(
            #[inline(never)]
            pub fn $name(
                $($size: usize,)+ $($steps: usize,)? $($($scalar: $kind,)+)?
                $($array: &$($mutable)? [$ty]),+
            ) {
                $(let $($mutable)? $array = super::super::arrays::Grid::new($array, $shape);)+
                $body
            }
        )*}

        #[allow(non_snake_case)]
        pub const ALL: &[super::Algorithm] = &[$(super::Algorithm {
            name: stringify!($name),
            sizes: &[$((stringify!($size), $large),)+ $((stringify!($steps), $count))?],
            kernel: $name::kernel,
            plain: |sizes| {
                let &[$($size,)+ $($steps)?] = sizes else { panic!("a value for each size") };
                let mut seeds = super::arrays::seeds();
                $(let $($mutable)? $array = algorithms!(@start seeds, $ty, $shape $(, $start)?);)+
                let start = ::std::time::Instant::now();
                plain::$name(
                    $($size,)+ $($steps,)? $($(::std::hint::black_box($value),)+)?
                    $(&$($mutable)? $array.values),+
                );
                let time = start.elapsed();
                let outputs = [$(
                    algorithms!(@writable $($mutable)?)
                        .then(|| $array.output(algorithms!(@either $($determined,)? |_| true)))
                ),+];
                (outputs.into_iter().flatten().collect(), time)
            },
            upload: |device, sizes| {
                let &[$($size,)+ $($steps)?] = sizes else { panic!("a value for each size") };
                let mut seeds = super::arrays::seeds();
                let scalars = move |_args: &mut Vec<::nestrel::Arg<'_>>| {
                    $(_args.push(::nestrel::Arg::scalar($steps));)?
                    $($(_args.push(::nestrel::Arg::scalar::<$kind>($value));)+)?
                };
                let arrays = vec![$(
                    algorithms!(@start seeds, $ty, $shape $(, $start)?)
                        .upload(device, algorithms!(@writable $($mutable)?))?
                ),+];
                Ok(super::Resident::new($name::kernel(), scalars, arrays))
            },
        }),*];
    };
    (@start $seeds:ident, $ty:ident, $shape:tt $(, $start:expr)?) => {
        super::arrays::Array::<$ty, _>::new(
            $shape,
            $seeds(),
            algorithms!(@either $($start,)? |_, noise| noise),
        )
    };
    (@writable) => { false };
    (@writable mut) => { true };
    (@either $first:expr $(, $second:expr)?) => { $first };
}
