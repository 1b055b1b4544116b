// Each float operation, with NaN, infinity, signed zero and half precision.
memref.global "private" constant @left : memref<7xf32> = dense<[0.75, -2.5, 0x7FC00000, 1.5, -0.0, 0x7F800000, 1.0e-3]>
memref.global "private" constant @right : memref<7xf32> = dense<[0.5, 3.0, 1.0, 0x7FC00000, 0.0, 2.0, 1.0e-3]>

func.func private @arithmetic(%a: f32, %b: f32) -> vector<15xf32> {
  %one = arith.constant 1.0 : f32
  %more = arith.addf %b, %one : f32
  %three = arith.constant 3 : i32
  %addf = arith.addf %a, %b : f32
  %subf = arith.subf %a, %b : f32
  %mulf = arith.mulf %a, %b : f32
  %divf = arith.divf %a, %b : f32
  %remf = arith.remf %a, %b : f32
  %maximumf = arith.maximumf %a, %b : f32
  %minimumf = arith.minimumf %a, %b : f32
  %maxnumf = arith.maxnumf %a, %more : f32
  %minnumf = arith.minnumf %a, %more : f32
  %negf = arith.negf %a : f32
  %fma = math.fma %a, %b, %a : f32
  %cube = math.fpowi %a, %three : f32, i32
  %atan2 = math.atan2 %a, %b : f32
  %powf = math.powf %a, %b : f32
  %copysign = math.copysign %a, %b : f32
  %all = vector.from_elements %addf, %subf, %mulf, %divf, %remf, %maximumf, %minimumf, %maxnumf, %minnumf, %negf, %fma, %cube, %atan2, %powf, %copysign : vector<15xf32>
  return %all : vector<15xf32>
}

func.func private @functions(%a: f32, %b: f32) -> vector<30xf32> {
  %absf = math.absf %a : f32
  %floor = math.floor %a : f32
  %ceil = math.ceil %a : f32
  %trunc = math.trunc %a : f32
  %round = math.round %a : f32
  %roundeven = math.roundeven %a : f32
  %sqrt = math.sqrt %a : f32
  %rsqrt = math.rsqrt %a : f32
  %cbrt = math.cbrt %a : f32
  %exp = math.exp %a : f32
  %exp2 = math.exp2 %a : f32
  %expm1 = math.expm1 %a : f32
  %log = math.log %a : f32
  %log2 = math.log2 %a : f32
  %log10 = math.log10 %a : f32
  %log1p = math.log1p %a : f32
  %sin = math.sin %a : f32
  %cos = math.cos %a : f32
  %tan = math.tan %a : f32
  %asin = math.asin %a : f32
  %acos = math.acos %a : f32
  %atan = math.atan %a : f32
  %sinh = math.sinh %a : f32
  %cosh = math.cosh %a : f32
  %tanh = math.tanh %a : f32
  %asinh = math.asinh %a : f32
  %acosh = math.acosh %a : f32
  %atanh = math.atanh %a : f32
  %erf = math.erf %a : f32
  %sine, %cosine = math.sincos %a : f32
  %all = vector.from_elements %absf, %floor, %ceil, %trunc, %round, %roundeven, %sqrt, %rsqrt, %cbrt, %exp, %exp2, %expm1, %log, %log2, %log10, %log1p, %sin, %cos, %tan, %asin, %acos, %atan, %sinh, %cosh, %tanh, %asinh, %acosh, %atanh, %erf, %cosine : vector<30xf32>
  return %all : vector<30xf32>
}

func.func private @compare(%a: f32, %b: f32) -> vector<18xi8> {
  %is_false = arith.cmpf false, %a, %b : f32
  %is_oeq = arith.cmpf oeq, %a, %b : f32
  %is_ogt = arith.cmpf ogt, %a, %b : f32
  %is_oge = arith.cmpf oge, %a, %b : f32
  %is_olt = arith.cmpf olt, %a, %b : f32
  %is_ole = arith.cmpf ole, %a, %b : f32
  %is_one = arith.cmpf one, %a, %b : f32
  %is_ord = arith.cmpf ord, %a, %b : f32
  %is_ueq = arith.cmpf ueq, %a, %b : f32
  %is_ugt = arith.cmpf ugt, %a, %b : f32
  %is_uge = arith.cmpf uge, %a, %b : f32
  %is_ult = arith.cmpf ult, %a, %b : f32
  %is_ule = arith.cmpf ule, %a, %b : f32
  %is_une = arith.cmpf une, %a, %b : f32
  %is_uno = arith.cmpf uno, %a, %b : f32
  %is_true = arith.cmpf true, %a, %b : f32
  %isnan = math.isnan %a : f32
  %isfinite = math.isfinite %a : f32
  %flags = vector.from_elements %is_false, %is_oeq, %is_ogt, %is_oge, %is_olt, %is_ole, %is_one, %is_ord, %is_ueq, %is_ugt, %is_uge, %is_ult, %is_ule, %is_une, %is_uno, %is_true, %isnan, %isfinite : vector<18xi1>
  %all = arith.extui %flags : vector<18xi1> to vector<18xi8>
  return %all : vector<18xi8>
}

func.func private @convert(%a: f32, %b: f32) -> vector<7xf32> {
  %big = arith.constant 100.0 : f32
  %low = arith.constant -100.0 : f32
  %below = arith.minnumf %a, %big : f32
  %x = arith.maxnumf %below, %low : f32
  %h = arith.truncf %x : f32 to f16
  %k = arith.constant 2048.0 : f16
  %h2 = arith.addf %h, %k : f16
  %h3 = arith.subf %h2, %k : f16
  %b1 = arith.truncf %x : f32 to bf16
  %b2 = arith.mulf %b1, %b1 : bf16
  // Just above a tie of f16, by less than f32 can hold.
  %above = arith.constant 1.00048828125001 : f64
  %near = arith.truncf %above : f64 to f16
  %whole = arith.fptosi %x : f32 to i16
  %size = math.absf %x : f32
  %natural = arith.fptoui %size : f32 to i8
  %bits = arith.bitcast %x : f32 to i32
  %sign = arith.constant 0x80000000 : i32
  %other = arith.xori %bits, %sign : i32
  %half = arith.extf %h3 : f16 to f32
  %brain = arith.extf %b2 : bf16 to f32
  %once = arith.extf %near : f16 to f32
  %signed = arith.sitofp %whole : i16 to f32
  %unsigned = arith.uitofp %whole : i16 to f32
  %byte = arith.uitofp %natural : i8 to f32
  %flipped = arith.bitcast %other : i32 to f32
  %all = vector.from_elements %half, %brain, %once, %signed, %unsigned, %byte, %flipped : vector<7xf32>
  return %all : vector<7xf32>
}

func.func @main() {
  %out0 = memref.alloc() : memref<7x15xf32>
  %out1 = memref.alloc() : memref<7x30xf32>
  %out2 = memref.alloc() : memref<7x18xi8>
  %out3 = memref.alloc() : memref<7x7xf32>
  affine.for %i = 0 to 7 {
    %left = memref.get_global @left : memref<7xf32>
    %right = memref.get_global @right : memref<7xf32>
    %a = affine.load %left[%i] : memref<7xf32>
    %b = affine.load %right[%i] : memref<7xf32>
    %r0 = func.call @arithmetic(%a, %b) : (f32, f32) -> vector<15xf32>
    affine.vector_store %r0, %out0[%i, 0] : memref<7x15xf32>, vector<15xf32>
    %r1 = func.call @functions(%a, %b) : (f32, f32) -> vector<30xf32>
    affine.vector_store %r1, %out1[%i, 0] : memref<7x30xf32>, vector<30xf32>
    %r2 = func.call @compare(%a, %b) : (f32, f32) -> vector<18xi8>
    affine.vector_store %r2, %out2[%i, 0] : memref<7x18xi8>, vector<18xi8>
    %r3 = func.call @convert(%a, %b) : (f32, f32) -> vector<7xf32>
    affine.vector_store %r3, %out3[%i, 0] : memref<7x7xf32>, vector<7xf32>
  }
  affine.for %i = 0 to 7 {
    %v0 = affine.vector_load %out0[%i, 0] : memref<7x15xf32>, vector<15xf32>
    vector.print %v0 : vector<15xf32>
    %v1 = affine.vector_load %out1[%i, 0] : memref<7x30xf32>, vector<30xf32>
    vector.print %v1 : vector<30xf32>
    %v2 = affine.vector_load %out2[%i, 0] : memref<7x18xi8>, vector<18xi8>
    vector.print %v2 : vector<18xi8>
    %v3 = affine.vector_load %out3[%i, 0] : memref<7x7xf32>, vector<7xf32>
    vector.print %v3 : vector<7xf32>
  }
  return
}
