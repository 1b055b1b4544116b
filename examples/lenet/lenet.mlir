// LeNet-5 in linalg on tensors: images, then each layer's weight and bias in PyTorch's layouts.
#same = affine_map<(n, c, y, x) -> (n, c, y, x)>
#rows = affine_map<(n, m) -> (n, m)>
#input = affine_map<(n, m, k) -> (n, k)>
#weight = affine_map<(n, m, k) -> (m, k)>
#output = affine_map<(n, m, k) -> (n, m)>

func.func @lenet(%images: tensor<?x1x28x28xf32>,
                 %w1: tensor<6x1x5x5xf32>, %b1: tensor<6xf32>,
                 %w2: tensor<16x6x5x5xf32>, %b2: tensor<16xf32>,
                 %w3: tensor<120x400xf32>, %b3: tensor<120xf32>,
                 %w4: tensor<84x120xf32>, %b4: tensor<84xf32>,
                 %w5: tensor<10x84xf32>, %b5: tensor<10xf32>) -> tensor<?x10xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %n = tensor.dim %images, %c0 : tensor<?x1x28x28xf32>
  %window = tensor.empty() : tensor<2x2xf32>
  %padded = tensor.pad %images low[0, 0, 2, 2] high[0, 0, 2, 2] {
  ^bb0(%i: index, %c: index, %y: index, %x: index):
    tensor.yield %zero : f32
  } : tensor<?x1x28x28xf32> to tensor<?x1x32x32xf32>

  %empty1 = tensor.empty(%n) : tensor<?x6x28x28xf32>
  %bias1 = linalg.broadcast ins(%b1 : tensor<6xf32>) outs(%empty1 : tensor<?x6x28x28xf32>) dimensions = [0, 2, 3]
  %conv1 = linalg.conv_2d_nchw_fchw ins(%padded, %w1 : tensor<?x1x32x32xf32>, tensor<6x1x5x5xf32>)
      outs(%bias1 : tensor<?x6x28x28xf32>) -> tensor<?x6x28x28xf32>
  %relu1 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%conv1 : tensor<?x6x28x28xf32>) outs(%empty1 : tensor<?x6x28x28xf32>) {
  ^bb0(%v: f32, %unused: f32):
    %positive = arith.maximumf %v, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x6x28x28xf32>
  %small1 = tensor.empty(%n) : tensor<?x6x14x14xf32>
  %floor1 = linalg.fill ins(%lowest : f32) outs(%small1 : tensor<?x6x14x14xf32>) -> tensor<?x6x14x14xf32>
  %pool1 = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%relu1, %window : tensor<?x6x28x28xf32>, tensor<2x2xf32>)
      outs(%floor1 : tensor<?x6x14x14xf32>) -> tensor<?x6x14x14xf32>

  %empty2 = tensor.empty(%n) : tensor<?x16x10x10xf32>
  %bias2 = linalg.broadcast ins(%b2 : tensor<16xf32>) outs(%empty2 : tensor<?x16x10x10xf32>) dimensions = [0, 2, 3]
  %conv2 = linalg.conv_2d_nchw_fchw ins(%pool1, %w2 : tensor<?x6x14x14xf32>, tensor<16x6x5x5xf32>)
      outs(%bias2 : tensor<?x16x10x10xf32>) -> tensor<?x16x10x10xf32>
  %relu2 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%conv2 : tensor<?x16x10x10xf32>) outs(%empty2 : tensor<?x16x10x10xf32>) {
  ^bb0(%v: f32, %unused: f32):
    %positive = arith.maximumf %v, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x16x10x10xf32>
  %small2 = tensor.empty(%n) : tensor<?x16x5x5xf32>
  %floor2 = linalg.fill ins(%lowest : f32) outs(%small2 : tensor<?x16x5x5xf32>) -> tensor<?x16x5x5xf32>
  %pool2 = linalg.pooling_nchw_max {strides = dense<2> : vector<2xi64>}
      ins(%relu2, %window : tensor<?x16x10x10xf32>, tensor<2x2xf32>)
      outs(%floor2 : tensor<?x16x5x5xf32>) -> tensor<?x16x5x5xf32>
  %flat = tensor.collapse_shape %pool2 [[0], [1, 2, 3]] : tensor<?x16x5x5xf32> into tensor<?x400xf32>

  %empty3 = tensor.empty(%n) : tensor<?x120xf32>
  %bias3 = linalg.broadcast ins(%b3 : tensor<120xf32>) outs(%empty3 : tensor<?x120xf32>) dimensions = [0]
  %dense3 = linalg.matmul indexing_maps = [#input, #weight, #output]
      ins(%flat, %w3 : tensor<?x400xf32>, tensor<120x400xf32>)
      outs(%bias3 : tensor<?x120xf32>) -> tensor<?x120xf32>
  %relu3 = linalg.generic {indexing_maps = [#rows, #rows], iterator_types = ["parallel", "parallel"]}
      ins(%dense3 : tensor<?x120xf32>) outs(%empty3 : tensor<?x120xf32>) {
  ^bb0(%v: f32, %unused: f32):
    %positive = arith.maximumf %v, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x120xf32>

  %empty4 = tensor.empty(%n) : tensor<?x84xf32>
  %bias4 = linalg.broadcast ins(%b4 : tensor<84xf32>) outs(%empty4 : tensor<?x84xf32>) dimensions = [0]
  %dense4 = linalg.matmul indexing_maps = [#input, #weight, #output]
      ins(%relu3, %w4 : tensor<?x120xf32>, tensor<84x120xf32>)
      outs(%bias4 : tensor<?x84xf32>) -> tensor<?x84xf32>
  %relu4 = linalg.generic {indexing_maps = [#rows, #rows], iterator_types = ["parallel", "parallel"]}
      ins(%dense4 : tensor<?x84xf32>) outs(%empty4 : tensor<?x84xf32>) {
  ^bb0(%v: f32, %unused: f32):
    %positive = arith.maximumf %v, %zero : f32
    linalg.yield %positive : f32
  } -> tensor<?x84xf32>

  %empty5 = tensor.empty(%n) : tensor<?x10xf32>
  %bias5 = linalg.broadcast ins(%b5 : tensor<10xf32>) outs(%empty5 : tensor<?x10xf32>) dimensions = [0]
  %dense5 = linalg.matmul indexing_maps = [#input, #weight, #output]
      ins(%relu4, %w5 : tensor<?x84xf32>, tensor<10x84xf32>)
      outs(%bias5 : tensor<?x10xf32>) -> tensor<?x10xf32>
  return %dense5 : tensor<?x10xf32>
}
