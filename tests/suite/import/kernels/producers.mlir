// A convolution of 2 by 2, a clamp, pooling and a product, with the sum of each row.
func.func @tosa(%x: tensor<1x5x5x1xf32>) -> (tensor<1x2x2xf32>, tensor<1x2x1xf32>) {
  %w = "tosa.const"() <{values = dense<[[[[1.0], [-2.0]], [[3.0], [1.0]]]]> : tensor<1x2x2x1xf32>}> : () -> tensor<1x2x2x1xf32>
  %b = "tosa.const"() <{values = dense<0.5> : tensor<1xf32>}> : () -> tensor<1xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %c = tosa.conv2d %x, %w, %b, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x5x5x1xf32>, tensor<1x2x2x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x1xf32>
  %r = tosa.clamp %c {min_val = 0.0 : f32, max_val = 150.0 : f32} : (tensor<1x4x4x1xf32>) -> tensor<1x4x4x1xf32>
  %p = tosa.max_pool2d %r {kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} : (tensor<1x4x4x1xf32>) -> tensor<1x2x2x1xf32>
  %shape = tosa.const_shape {values = dense<[1, 2, 2]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %m = tosa.reshape %p, %shape : (tensor<1x2x2x1xf32>, !tosa.shape<3>) -> tensor<1x2x2xf32>
  %t = tosa.transpose %m {perms = array<i32: 0, 2, 1>} : (tensor<1x2x2xf32>) -> tensor<1x2x2xf32>
  %y = tosa.matmul %m, %t, %zero, %zero : (tensor<1x2x2xf32>, tensor<1x2x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x2xf32>
  %s = tosa.reduce_sum %y {axis = 2 : i32} : (tensor<1x2x2xf32>) -> tensor<1x2x1xf32>
  return %y, %s : tensor<1x2x2xf32>, tensor<1x2x1xf32>
}

// Halves each element, rounding half up, and adds 3.
func.func @quantised(%x: tensor<?xi32>) -> tensor<?xi8> {
  %multiplier = "tosa.const"() <{values = dense<1073741824> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
  %from = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %to = "tosa.const"() <{values = dense<3> : tensor<1xi8>}> : () -> tensor<1xi8>
  %y = tosa.rescale %x, %multiplier, %shift, %from, %to {scale32 = true, rounding_mode = SINGLE_ROUND, per_channel = false, input_unsigned = false, output_unsigned = false} : (tensor<?xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<?xi8>
  return %y : tensor<?xi8>
}

func.func @packed(%x: tensor<5x3x7xi32>) -> (tensor<2x3x3x4x2xi32>, tensor<5x3x7xi32>) {
  %padding = arith.constant 99 : i32
  %room = tensor.empty() : tensor<2x3x3x4x2xi32>
  %p = linalg.pack %x padding_value(%padding : i32) outer_dims_perm = [2, 0, 1] inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %room : tensor<5x3x7xi32> -> tensor<2x3x3x4x2xi32>
  %twice = arith.addi %p, %p : tensor<2x3x3x4x2xi32>
  %plain = tensor.empty() : tensor<5x3x7xi32>
  %y = linalg.unpack %twice outer_dims_perm = [2, 0, 1] inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %plain : tensor<2x3x3x4x2xi32> -> tensor<5x3x7xi32>
  return %p, %y : tensor<2x3x3x4x2xi32>, tensor<5x3x7xi32>
}

func.func @packed_as_asked(%x: tensor<?xi32>, %tiles: index, %side: index) -> tensor<?x?xi32> {
  %room = tensor.empty(%tiles, %side) : tensor<?x?xi32>
  %p = linalg.pack %x inner_dims_pos = [0] inner_tiles = [%side] into %room : tensor<?xi32> -> tensor<?x?xi32>
  return %p : tensor<?x?xi32>
}

func.func @onnx(%x: f32) -> (f32, f32, f32, i1) {
  %a = "krnl.asinh"(%x) : (f32) -> f32
  %b = "krnl.tan"(%x) : (f32) -> f32
  %c = "krnl.round_even"(%x) : (f32) -> f32
  %d = "krnl.isnan"(%x) : (f32) -> i1
  return %a, %b, %c, %d : f32, f32, f32, i1
}
