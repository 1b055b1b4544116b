// Loops as other compilers leave them. Each function is the entry of one test.
func.func @tiled(%a: memref<?x?xi32>, %b: memref<?x?xi32>, %c: memref<?x?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = memref.dim %c, %c0 : memref<?x?xi32>
  %n = memref.dim %c, %c1 : memref<?x?xi32>
  %l = memref.dim %a, %c1 : memref<?x?xi32>
  affine.for %it = 0 to %m step 7 {
    affine.for %jt = 0 to %n step 2048 {
      affine.for %kt = 0 to %l step 5 {
        affine.for %i = affine_map<(t) -> (t)>(%it) to min affine_map<(t)[n] -> (t + 7, n)>(%it)[%m] {
          affine.for %j = affine_map<(t) -> (t)>(%jt) to min affine_map<(t)[n] -> (t + 2048, n)>(%jt)[%n] {
            affine.for %k = affine_map<(t) -> (t)>(%kt) to min affine_map<(t)[n] -> (t + 5, n)>(%kt)[%l] {
              %x = affine.load %a[%i, %k] : memref<?x?xi32>
              %y = affine.load %b[%k, %j] : memref<?x?xi32>
              %old = affine.load %c[%i, %j] : memref<?x?xi32>
              %term = arith.muli %x, %y : i32
              %new = arith.addi %old, %term : i32
              affine.store %new, %c[%i, %j] : memref<?x?xi32>
            }
          }
        }
      }
    }
  }
  return
}

// The order of these tiles shows in the result, so they must stay as they are.
func.func @ordered_tiles(%hash: memref<i32>) {
  %c31 = arith.constant 31 : i32
  affine.for %it = 0 to 8 step 4 {
    affine.for %jt = 0 to 8 step 4 {
      affine.for %i = 0 to 4 {
        affine.for %j = 0 to 4 {
          %at = affine.apply affine_map<(it, jt, i, j) -> ((it + i) * 8 + jt + j)>(%it, %jt, %i, %j)
          %term = arith.index_cast %at : index to i32
          %old = affine.load %hash[] : memref<i32>
          %scaled = arith.muli %old, %c31 : i32
          %new = arith.addi %scaled, %term : i32
          affine.store %new, %hash[] : memref<i32>
        }
      }
    }
  }
  return
}

// One accumulator serves every row.
func.func @shared_accumulator(%x: memref<300x7xi32>) -> memref<300xi32> {
  %zero = arith.constant 0 : i32
  %sums = memref.alloc() : memref<300xi32>
  %sum = memref.alloca() : memref<i32>
  affine.for %group = 0 to 30 {
    affine.for %row = 0 to 10 {
      affine.store %zero, %sum[] : memref<i32>
      affine.for %column = 0 to 7 {
        %v = affine.load %x[%group * 10 + %row, %column] : memref<300x7xi32>
        %old = affine.load %sum[] : memref<i32>
        %new = arith.addi %old, %v : i32
        affine.store %new, %sum[] : memref<i32>
      }
      %total = affine.load %sum[] : memref<i32>
      affine.store %total, %sums[%row * 30 + %group] : memref<300xi32>
    }
  }
  return %sums : memref<300xi32>
}

func.func @results(%x: memref<?xi32, strided<[?], offset: ?>>, %n: index) -> (memref<?xi32>, memref<?xi32>, memref<2xi32, strided<[?], offset: ?>>, index) {
  %fresh = memref.alloc(%n) : memref<?xi32>
  %part = memref.subview %x[1] [2] [2] : memref<?xi32, strided<[?], offset: ?>> to memref<2xi32, strided<[?], offset: ?>>
  return %fresh, %fresh, %part, %n : memref<?xi32>, memref<?xi32>, memref<2xi32, strided<[?], offset: ?>>, index
}

func.func @faults(%x: memref<4xi32>, %at: index, %divisor: i32) -> i32 {
  %v = memref.load %x[%at] : memref<4xi32> // load
  %q = arith.divsi %v, %divisor : i32 // division
  %differs = arith.cmpi ne, %q, %divisor : i32
  cf.assert %differs, "no {} square" // assertion
  return %q : i32
}

// What stock MLIR lowers wrongly or not at all.
func.func @corners(%a: f32, %b: f32) -> (f32, f32, f32, i1, i1) {
  %low = arith.constant 0.25 : f32
  %high = arith.constant 1.0 : f32
  %clamped = math.clampf %a to [%low, %high] : f32
  %least = arith.minimumf %a, %b : f32
  %most = arith.maximumf %a, %b : f32
  %infinite = math.isinf %a : f32
  %normal = math.isnormal %a : f32
  return %clamped, %least, %most, %infinite, %normal : f32, f32, f32, i1, i1
}

func.func @softmax(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = linalg.softmax dimension(0) ins(%x : tensor<2x3xf32>) outs(%x : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
