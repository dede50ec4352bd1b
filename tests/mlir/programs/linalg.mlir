#loc = loc("model.py":3:1)
#accesses = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>]
#trait = {indexing_maps = #accesses, iterator_types = ["parallel", "parallel", "reduction"], doc = "c += a b"}
!matrix = tensor<?x?xf32>
module @named attributes {torch.debug_module_name = "Model"} {
  func.func @aliases(%a: !matrix {iree.abi.name = "left"} loc(#loc), %b: !matrix, %c: !matrix) -> !matrix {
    %0 = linalg.generic #trait ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) attrs = {note = [#accesses, "}"], flag} {
    ^bb0(%x: f32 loc(unknown), %y: f32, %z: f32):  // a comment with } and "
      %p = arith.mulf %x, %y : f32 loc(callsite("f"("a.py":1:2 to :9) at #loc))
      %s = arith.addf %z, %p : f32 loc(fused<"why">[#loc, "b"])
      linalg.yield %s : f32
    } -> !matrix loc(#later)
    return %0 : !matrix
  } loc(#loc)
}
#later = loc("layer"(#loc))
// -----
func.func @captures(%table: tensor<8x4xf32>, %ids: tensor<?xi32>, %scale: tensor<f32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %n = tensor.dim %ids, %c0 : tensor<?xi32>
  %s = tensor.extract %scale[] : tensor<f32>
  %e = tensor.empty(%n) : tensor<?x4xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%ids : tensor<?xi32>) outs(%e : tensor<?x4xf32>) {
  ^bb0(%id: i32, %o: f32):
    %j = linalg.index 1 : index
    %i = arith.index_cast %id : i32 to index
    %negative = arith.cmpi slt, %i, %c0 : index
    %row = scf.if %negative -> index {
      %w = arith.addi %i, %c8 : index
      scf.yield %w : index
    } else {
      scf.yield %i : index
    }
    %inside = arith.cmpi ult, %row, %c8 : index
    cf.assert %inside, "the row is out of range"
    %v = tensor.extract %table[%row, %j] : tensor<8x4xf32>
    %m = arith.index_cast %n : index to i32
    %f = arith.sitofp %m : i32 to f32
    %r = math.fma %v, %s, %f : f32
    linalg.yield %r : f32
  } -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
// -----
func.func private @twice(%x: f32) -> f32 {
  %0 = arith.addf %x, %x : f32
  return %0 : f32
}
func.func @loop_in_body(%a: tensor<5xf32>) -> tensor<5xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (4 - d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%a : tensor<5xf32>) outs(%a : tensor<5xf32>) {
  ^bb0(%x: f32, %o: f32):
    %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%s = %x) -> f32 {
      %t = func.call @twice(%s) : (f32) -> f32
      %u = arith.addf %t, %o : f32
      scf.yield %u : f32
    }
    linalg.yield %r : f32
  } -> tensor<5xf32>
  return %0 : tensor<5xf32>
}
// -----
func.func @short_forms(%a: tensor<2x3x4xf32>, %b: tensor<3xf32>) -> (tensor<4x2x3xf32>, tensor<3xf32>) {
  %e = tensor.empty() : tensor<2x3x4xf32>
  %0 = linalg.broadcast ins(%b : tensor<3xf32>) outs(%e : tensor<2x3x4xf32>) dimensions = [0, 2]
  %1 = linalg.map { arith.subf } ins(%a, %0 : tensor<2x3x4xf32>, tensor<2x3x4xf32>) outs(%e : tensor<2x3x4xf32>)
  %t = tensor.empty() : tensor<4x2x3xf32>
  %2 = linalg.transpose ins(%1 : tensor<2x3x4xf32>) outs(%t : tensor<4x2x3xf32>) permutation = [2, 0, 1]
  %3 = linalg.reduce { arith.addf } ins(%1 : tensor<2x3x4xf32>) outs(%b : tensor<3xf32>) dimensions = [0, 2]
  return %2, %3 : tensor<4x2x3xf32>, tensor<3xf32>
}
// -----
func.func @two_reductions(%a: tensor<3x?xf32>, %b: tensor<3x?xi32>, %x: tensor<3xf32>, %y: tensor<3xi32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %0:2 = linalg.reduce ins(%a, %b : tensor<3x?xf32>, tensor<3x?xi32>) outs(%x, %y : tensor<3xf32>, tensor<3xi32>) dimensions = [1]
    (%p: f32, %q: i32, %r: f32, %s: i32) {
      %m = arith.maximumf %p, %r : f32
      %n = arith.addi %q, %s : i32
      linalg.yield %m, %n : f32, i32
    }
  return %0#0, %0#1 : tensor<3xf32>, tensor<3xi32>
}
// -----
func.func @softmax(%a: tensor<2x?x3xf32>) -> tensor<2x?x3xf32> {
  %0 = linalg.softmax dimension(1) ins(%a : tensor<2x?x3xf32>) outs(%a : tensor<2x?x3xf32>) -> tensor<2x?x3xf32>
  return %0 : tensor<2x?x3xf32>
}
// -----
#a = affine_map<(m, n, k) -> (k, m)>
#b = affine_map<(m, n, k) -> (n, k)>
#c = affine_map<(m, n, k) -> (m, n)>
func.func @contractions(%a: tensor<5x3xi8>, %b: tensor<4x5xi8>, %c: tensor<3x4xi32>) -> tensor<3x4xi32> {
  %0 = linalg.matmul indexing_maps = [#a, #b, #c] {cast = #linalg.type_fn<cast_unsigned>} ins(%a, %b : tensor<5x3xi8>, tensor<4x5xi8>) outs(%c : tensor<3x4xi32>) -> tensor<3x4xi32>
  %1 = linalg.contract indexing_maps = [#a, #b, #c] ins(%a, %b : tensor<5x3xi8>, tensor<4x5xi8>) outs(%0 : tensor<3x4xi32>) -> tensor<3x4xi32>
  return %1 : tensor<3x4xi32>
}
// -----
func.func @elementwise(%a: tensor<3x4xf32>, %b: tensor<4xf32>) -> tensor<3x4xf32> {
  %0 = linalg.elementwise <sub> indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>, affine_map<(i, j) -> (i, j)>] ins(%a, %b : tensor<3x4xf32>, tensor<4xf32>) outs(%a : tensor<3x4xf32>) -> tensor<3x4xf32>
  %1 = linalg.elementwise <tanh> ins(%0 : tensor<3x4xf32>) outs(%a : tensor<3x4xf32>) -> tensor<3x4xf32>
  %2 = linalg.copy ins(%1 : tensor<3x4xf32>) outs(%a : tensor<3x4xf32>) -> tensor<3x4xf32>
  return %2 : tensor<3x4xf32>
}
// -----
func.func @dynamic_convolution(%x: tensor<1x?x2xf32>, %f: tensor<3x2x4xf32>) -> tensor<1x?x4xf32> {
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %w = tensor.dim %x, %c1 : tensor<1x?x2xf32>
  %n = affine.apply affine_map<()[s0] -> ((s0 - 3) floordiv 2 + 1)>()[%w]
  %e = tensor.empty(%n) : tensor<1x?x4xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<1x?x4xf32>) -> tensor<1x?x4xf32>
  %0 = linalg.conv_1d_nwc_wcf {dilations = dense<1> : vector<1xi64>, strides = dense<2> : vector<1xi64>} ins(%x, %f : tensor<1x?x2xf32>, tensor<3x2x4xf32>) outs(%z : tensor<1x?x4xf32>) -> tensor<1x?x4xf32>
  return %0 : tensor<1x?x4xf32>
}
// -----
func.func @upsample(%a: tensor<?xf32>, %o: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0 floordiv 2)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%a : tensor<?xf32>) outs(%o : tensor<?xf32>) {
  ^bb0(%x: f32, %y: f32):
    linalg.yield %x : f32
  } -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
