func.func @slices(%a: tensor<?x4x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x2xf32>, tensor<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %n = tensor.dim %a, %c0 : tensor<?x4x?xf32>
  %half = arith.divui %n, %c2 : index
  %0 = tensor.extract_slice %a[%half, 1, 1] [%half, 1, 2] [1, 1, 3] : tensor<?x4x?xf32> to tensor<?x2xf32>
  %row = tensor.extract_slice %a[0, 0, 0] [1, 4, 1] [1, 1, 1] : tensor<?x4x?xf32> to tensor<4xf32>
  %1 = tensor.insert_slice %row into %b[%c2, 1] [1, 4] [1, 1] : tensor<4xf32> into tensor<?x?xf32>
  return %0, %1 : tensor<?x2xf32>, tensor<?x?xf32>
}
// -----
func.func @reshapes(%a: tensor<?x4x?xf32>, %one: tensor<1x1xf32>) -> (tensor<?x2x?xf32>, tensor<?x?xf32>, tensor<f32>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %0 = tensor.collapse_shape %a [[0, 1], [2]] : tensor<?x4x?xf32> into tensor<?x?xf32>
  %n = tensor.dim %0, %c0 : tensor<?x?xf32>
  %m = tensor.dim %a, %c2 : tensor<?x4x?xf32>
  %half = arith.divsi %n, %c2 : index
  %1 = tensor.expand_shape %0 [[0, 1], [2]] output_shape [%half, 2, %m] : tensor<?x?xf32> into tensor<?x2x?xf32>
  %shape = tensor.from_elements %m, %n : tensor<2xindex>
  %2 = tensor.reshape %a(%shape) : (tensor<?x4x?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  %3 = tensor.collapse_shape %one [] : tensor<1x1xf32> into tensor<f32>
  return %1, %2, %3 : tensor<?x2x?xf32>, tensor<?x?xf32>, tensor<f32>
}
// -----
func.func @pads(%a: tensor<?x3xi32>) -> (tensor<?x6xi32>, tensor<?x9xi32>) {
  %c2 = arith.constant 2 : index
  %0 = tensor.pad %a nofold low[%c2, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    %seven = arith.constant 7 : i32
    tensor.yield %seven : i32
  } : tensor<?x3xi32> to tensor<?x6xi32>
  %1 = tensor.concat dim(1) %a, %a, %a : (tensor<?x3xi32>, tensor<?x3xi32>, tensor<?x3xi32>) -> tensor<?x9xi32>
  return %0, %1 : tensor<?x6xi32>, tensor<?x9xi32>
}
// -----
func.func @elements(%a: tensor<?x3xf32>) -> (tensor<?x3xf32>, tensor<2x2xf32>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %a, %c0 : tensor<?x3xf32>
  %x = tensor.extract %a[%c1, %c0] : tensor<?x3xf32>
  %y = arith.negf %x : f32
  %0 = tensor.insert %y into %a[%c0, %c1] : tensor<?x3xf32>
  %1 = tensor.from_elements %x, %y, %y, %x : tensor<2x2xf32>
  %2 = tensor.splat %y[%n] : tensor<?xf32>
  return %0, %1, %2 : tensor<?x3xf32>, tensor<2x2xf32>, tensor<?xf32>
}
// -----
func.func @packs(%a: tensor<5x7xf32>) -> (tensor<2x3x4x2xf32>, tensor<5x7xf32>) {
  %pad = arith.constant 9.0 : f32
  %e = tensor.empty() : tensor<2x3x4x2xf32>
  %0 = linalg.pack %a padding_value(%pad : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %e : tensor<5x7xf32> -> tensor<2x3x4x2xf32>
  %1 = linalg.unpack %0 outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2] into %a : tensor<2x3x4x2xf32> -> tensor<5x7xf32>
  return %0, %1 : tensor<2x3x4x2xf32>, tensor<5x7xf32>
}
// -----
func.func @dynamic_tiles(%a: tensor<?x?xi32>) -> (tensor<?x?x?xi32>, tensor<?x?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %pad = arith.constant 0 : i32
  %n = tensor.dim %a, %c0 : tensor<?x?xi32>
  %m = tensor.dim %a, %c1 : tensor<?x?xi32>
  %tile = arith.subi %n, %c2 : index
  %count = arith.ceildivui %m, %tile : index
  %e = tensor.empty(%n, %count, %tile) : tensor<?x?x?xi32>
  %0 = linalg.pack %a padding_value(%pad : i32) inner_dims_pos = [1] inner_tiles = [%tile] into %e : tensor<?x?xi32> -> tensor<?x?x?xi32>
  %1 = linalg.unpack %0 inner_dims_pos = [1] inner_tiles = [%tile] into %a : tensor<?x?x?xi32> -> tensor<?x?xi32>
  return %0, %1 : tensor<?x?x?xi32>, tensor<?x?xi32>
}
// -----
func.func @casts(%a: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c = flow.tensor.dynamic_constant dense<2.0> : tensor<6x6xf32> -> tensor<?x?xf32>
  %b = util.optimization_barrier %c : tensor<?x?xf32>
  %0 = arith.mulf %a, %b : tensor<?x?xf32>
  %1 = tensor.cast %0 : tensor<?x?xf32> to tensor<6x?xf32>
  %2 = tensor.cast %1 : tensor<6x?xf32> to tensor<?x?xf32>
  return %2 : tensor<?x?xf32>
}
