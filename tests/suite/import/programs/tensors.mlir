// Linalg on tensors and on memrefs, and branches between blocks, which upstream passes lower.
func.func private @printMemrefF32(tensor<*xf32>)

func.func private @gcd(%a: i32, %b: i32) -> i32 {
  %zero = arith.constant 0 : i32
  cf.br ^test(%a, %b : i32, i32)
^test(%x: i32, %y: i32):
  %done = arith.cmpi eq, %y, %zero : i32
  cf.cond_br %done, ^end, ^step
^step:
  %rest = arith.remsi %x, %y : i32
  cf.br ^test(%y, %rest : i32, i32)
^end:
  return %x : i32
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0.0 : f32
  %a = arith.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  %tall = tensor.empty() : tensor<3x2xf32>
  %b = linalg.transpose ins(%a : tensor<2x3xf32>) outs(%tall : tensor<3x2xf32>) permutation = [1, 0]
  %empty = tensor.empty() : tensor<2x2xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
  %gram = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  %power = scf.for %i = %c0 to %c3 step %c1 iter_args(%now = %gram) -> tensor<2x2xf32> {
    %next = linalg.matmul ins(%now, %gram : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
    %less = arith.subf %next, %now : tensor<2x2xf32>
    scf.yield %less : tensor<2x2xf32>
  }
  %padded = tensor.pad %power low[1, 0] high[0, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<2x2xf32> to tensor<3x3xf32>
  %row = tensor.extract_slice %a[1, 0] [1, 3] [1, 1] : tensor<2x3xf32> to tensor<3xf32>
  %joined = tensor.insert_slice %row into %padded[0, 0] [1, 3] [1, 1] : tensor<3xf32> into tensor<3x3xf32>
  %unranked = tensor.cast %joined : tensor<3x3xf32> to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()

  %numbers = memref.alloc() : memref<4xi32>
  %twelve = arith.constant 12 : i32
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%numbers : memref<4xi32>) {
  ^bb0(%unused: i32):
    %i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i32
    %square = arith.muli %n, %n : i32
    %common = func.call @gcd(%square, %twelve) : (i32, i32) -> i32
    linalg.yield %common : i32
  }
  %all = vector.load %numbers[%c0] : memref<4xi32>, vector<4xi32>
  vector.print %all : vector<4xi32>
  return
}
