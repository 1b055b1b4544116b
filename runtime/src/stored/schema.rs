//! The stored form of an executable, spelt out so that it does not follow the Rust types.
//!
//! Files that earlier releases wrote must still open. A variant may be added under a new number,
//! and Rust names and orders may change freely; any other change needs a new `VERSION` with a
//! reader for the old one.

use nestrel_dsl::ir::*;
use nestrel_dsl::{
    Assumptions, ErrorKind, Executable, Gpu, Image, Layout, Part, Processor, Range, Target,
};

use super::codec::{Reader, Stored, Writer, choices, records, stored_as};

stored_as! {
    ArrayId: |id, to| id.0.put(to), |from| u32::get(from).map(Self);
    SiteId: |id, to| id.0.put(to), |from| u32::get(from).map(Self);
    Target: |target, to| target.processor().put(to), |from| Processor::get(from).map(Self::new);
    Hints: |hints, to| (hints.mapping, (hints.tile.clone(), hints.unroll)).put(to), |from| {
        let (mapping, (tile, unroll)) = Stored::get(from)?;
        Some(Self { mapping, tile, unroll, ..Self::default() })
    };
    Check: |check, to| (check.holds, (check.fault.clone(), check.values.clone())).put(to), |from| {
        let (holds, (fault, values)) = Stored::get(from)?;
        Some(Self { holds, fault, values, guards_later_launches: false })
    };
    // A number holds the lines, then a bit for rounding, and one that says that the lines follow instead.
    TensorMap: |map, to| {
        let lines = map.lines.as_constant().map_or(1 << 17, |lines| lines as u32);
        ((map.array, map.offset.clone()), (map.axes.clone(), lines | u32::from(map.rounds) << 16)).put(to);
        if lines >> 17 == 1 { map.lines.put(to) }
    }, |from| {
        let ((array, offset), (axes, form)): (_, (_, u32)) = Stored::get(from)?;
        let lines = if form >> 17 == 1 { Index::get(from)? } else { i128::from(form & 0xffff).into() };
        Some(Self { array, offset, axes, lines, rounds: form >> 16 & 1 == 1 })
    };
    Index: |index, to| (index.terms().to_vec(), index.constant_part()).put(to),
        |from| Some(Self::from_terms(Stored::get(from)?, Stored::get(from)?));
}

records! {
    Executable { program, assumptions, target, images }
    Part { entries, images }
    Assumptions { ranges, layouts }
    Range { min, max, multiple }
    Gpu {
        arch, multiprocessors, threads_per_multiprocessor, threads_per_block, blocks_per_launch,
        registers_per_block, shared_bytes_per_block, parameter_bytes
    }
    Program { signature, body, arrays, sites, faults, var_count }
    Signature { name, sizes, params, results, must_be_parallel }
    Size { name, var }
    Param { name, kind }
    Array { name, ty, shape, space, origin, strides, aligned }
    Site { kernel, file, line, column, floats }
    FloatMode { strict, deterministic, fast_math, tf32 }
    Stmt { kind, at }
    Access { array, index }
    Loop { var, name, count, body, mapping, hints }
    Fold { monoid, state, with, when }
    Region { way_back, forward, backward, arriving, wanted }
    Rank { least, or_equal }
    Repeat { var, limit, stop, body }
    Fault { kind, text }
    Launch {
        name, blocks, threads, block_var, thread_var, args, shared, shared_bytes, maps, resident,
        work_per_block, body
    }
    TileStmt { op, results, values, reads, writes }
    Term { atoms, coefficient }
    Var { id, ty }
    Scalar { ty, bits }
}

choices! {
    Image { 0 Cubin(bytes), 1 Ptx(text), 2 Cpu(text), 3 Parts(parts) }
    Layout { 0 Aligned, 1 Dense, 2 Strided, 3 AlignedRows }
    Processor { 0 Cpu { cores }, 1 Gpu(gpu) }
    ParamKind { 0 Scalar(var), 1 Array { array, shape, writable } }
    Space { 0 Unplaced, 1 Host, 2 Global, 3 Shared, 4 Private }
    Origin { 0 Param, 1 Result, 2 Temporary, 3 Table(bytes), 4 Twin(of) }
    StmtKind {
        0 Let { var, value }, 1 Load { var, from, mask }, 2 Store { to, value }, 3 Alloc(array),
        4 For(each), 5 Repeat(repeat), 6 If { condition, then, otherwise }, 7 Check(check),
        8 Launch(launch), 9 Copy { from, to }, 10 Zero(array), 11 Raise(record),
        12 LoadVector { vars, from, mask }, 13 StoreVector { to, values },
        14 Atomic { old, op, to, value }, 15 Barrier, 16 Shuffle { var, mode, value, lane },
        17 Print { format, values, to_stderr }, 18 Clock(var), 19 Tile(tile), 20 Fold(fold),
        21 GridBarrier(word), 22 Region(region),
    }
    WayBack { 0 Derived, 1 Given, 2 Held, 3 Again }
    Monoid { 0 Op(op), 1 Restarting(op), 2 Last, 3 Best(rank), 4 Affine(order), 5 Rescaled(function) }
    TileOp {
        0 StartCopy { length }, 1 CommitCopies, 2 AwaitCopies { pending }, 3 Publish,
        4 LoadMatrices { transposed }, 5 WarpMultiply { factors }, 6 BeginMultiplies,
        7 GroupMultiply { transposed }, 8 CommitMultiplies, 9 AwaitMultiplies { pending },
        10 InitSignal { arrivals }, 11 Arrive { bytes }, 12 AwaitSignal, 13 CopyBox { map },
        14 SetRegisters { count, more }, 15 HeldMultiply { transposed }, 16 LetNextStart,
        17 AwaitEarlier, 18 AwaitAnyEarlier, 19 MeetWarp, 20 ArriveAfterCopies, 21 StoreBox { map },
        22 AwaitStores { pending }, 23 PrefetchMap { map }, 24 MeetPair, 25 CopyBoxToPair { map, by },
        26 ArriveInPair, 27 Elect,
    }
    Rvalue { 0 Op(op, operands), 1 Index(index), 2 NonNegative(index), 3 IsZero(index) }
    Mapping { 0 Serial, 1 Parallel, 2 Blocks, 3 Threads, 4 Folding, 5 Combined, 6 Scanned, 7 Unordered }
    LaunchArg { 0 Array(array), 1 Scalar(var) }
    AtomicOp { 0 Apply(op), 1 SetIfZero, 2 Read, 3 Write, 4 Exchange, 5 CompareExchange(expected) }
    ShuffleMode { 0 Lane, 1 Xor, 2 Up, 3 Down, 4 Ballot, 5 Least, 6 Most, 7 Sum }
    Atom { 0 Var(var), 1 Div(pair), 2 Min(pair), 3 Max(pair) }
    Value { 0 Const(scalar), 1 Var(var) }
    Type {
        0 Bool, 1 I8, 2 I16, 3 I32, 4 I64, 5 U8, 6 U16, 7 U32, 8 U64, 9 F16, 10 BF16, 11 F32,
        12 F64, 13 E4M3, 14 E5M2,
    }
    Op {
        0 Add, 1 Sub, 2 Mul, 3 Div, 4 Rem, 5 Neg, 6 Abs, 7 Min, 8 Max, 9 Eq, 10 Ne, 11 Lt, 12 Le,
        13 And, 14 Or, 15 Xor, 16 Not, 17 Shl, 18 Shr, 19 MulHigh, 20 CountOnes, 21 LeadingZeros,
        22 TrailingZeros, 23 Select, 24 Cast, 25 Bitcast, 26 Fma, 27 Math(function), 28 Minimum,
        29 Maximum, 30 Pair,
    }
    Math {
        0 Floor, 1 Ceil, 2 Trunc, 3 Round, 4 RoundTiesEven, 5 Sqrt, 6 Rsqrt, 7 Cbrt, 8 Exp, 9 Exp2,
        10 ExpM1, 11 Ln, 12 Log2, 13 Log10, 14 Ln1p, 15 Sin, 16 Cos, 17 Tan, 18 Asin, 19 Acos,
        20 Atan, 21 Sinh, 22 Cosh, 23 Tanh, 24 Asinh, 25 Acosh, 26 Atanh, 27 Erf, 28 Atan2, 29 Powf,
        30 Copysign, 31 Recip1pExp2, 32 NormalExp2,
    }
    ErrorKind {
        0 Shape, 1 Assertion, 2 OutOfBounds, 3 Arithmetic, 4 OutOfMemory, 5 NoDevice, 6 WrongDevice,
        7 Compile, 8 Driver,
    } => ErrorKind::Driver;
}
