// Contractions as linalg writes them.

func.func @matmul(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  linalg.matmul ins(%a, %b : memref<?x?xf32>, memref<?x?xf32>) outs(%c : memref<?x?xf32>)
  return
}

func.func @halves(%a: memref<1024x1024xbf16>, %b: memref<1024x1024xbf16>, %c: memref<1024x1024xbf16>) {
  linalg.matmul ins(%a, %b : memref<1024x1024xbf16>, memref<1024x1024xbf16>) outs(%c : memref<1024x1024xbf16>)
  return
}

func.func @batches(%a: tensor<16x512x512xf16>, %b: tensor<16x512x512xf16>) -> tensor<16x512x512xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<16x512x512xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<16x512x512xf32>) -> tensor<16x512x512xf32>
  %c = linalg.batch_matmul ins(%a, %b : tensor<16x512x512xf16>, tensor<16x512x512xf16>)
      outs(%start : tensor<16x512x512xf32>) -> tensor<16x512x512xf32>
  return %c : tensor<16x512x512xf32>
}

func.func @channels_first(%x: memref<32x64x58x58xf32>, %w: memref<128x64x3x3xf32>, %y: memref<32x128x56x56xf32>) {
  linalg.conv_2d_nchw_fchw ins(%x, %w : memref<32x64x58x58xf32>, memref<128x64x3x3xf32>)
      outs(%y : memref<32x128x56x56xf32>)
  return
}

func.func @channels_last(%x: tensor<32x56x56x64xbf16>, %w: tensor<3x3x64x128xbf16>) -> tensor<32x28x28x128xf32> {
  %zero = arith.constant 0.0 : f32
  %blank = arith.constant 0.0 : bf16
  %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 0, 0, 0] {
  ^bb0(%n: index, %i: index, %j: index, %c: index):
    tensor.yield %blank : bf16
  } : tensor<32x56x56x64xbf16> to tensor<32x57x57x64xbf16>
  %empty = tensor.empty() : tensor<32x28x28x128xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<32x28x28x128xf32>) -> tensor<32x28x28x128xf32>
  %y = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : vector<2xi64>}
      ins(%padded, %w : tensor<32x57x57x64xbf16>, tensor<3x3x64x128xbf16>)
      outs(%start : tensor<32x28x28x128xf32>) -> tensor<32x28x28x128xf32>
  return %y : tensor<32x28x28x128xf32>
}
