func.func @topk(%a: tensor<2x?xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>) {
  %lowest = arith.constant dense<0xFF800000> : tensor<2x3xf32>
  %zeros = arith.constant dense<0> : tensor<2x3xi32>
  %0:2 = iree_linalg_ext.topk dimension(1) ins(%a : tensor<2x?xf32>) outs(%lowest, %zeros : tensor<2x3xf32>, tensor<2x3xi32>) {
  ^bb0(%x: f32, %y: f32):
    %c = arith.cmpf ogt, %x, %y : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<2x3xf32>, tensor<2x3xi32>
  return %0#0, %0#1 : tensor<2x3xf32>, tensor<2x3xi32>
}
// -----
func.func @topk_with_contenders(%a: tensor<6xf32>, %ids: tensor<6xi32>) -> (tensor<3xf32>, tensor<3xi32>) {
  %best = util.unfoldable_constant dense<[-9.0, 0.0, 9.0]> : tensor<3xf32>
  %where = util.unfoldable_constant dense<[70, 80, 90]> : tensor<3xi32>
  %0:2 = iree_linalg_ext.topk dimension(0) ins(%a, %ids : tensor<6xf32>, tensor<6xi32>) outs(%best, %where : tensor<3xf32>, tensor<3xi32>) {
  ^bb0(%x: f32, %y: f32):
    %c = arith.cmpf olt, %x, %y : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<3xf32>, tensor<3xi32>
  return %0#0, %0#1 : tensor<3xf32>, tensor<3xi32>
}
// -----
func.func @topk_v2(%a: tensor<2x?xf32>) -> tensor<2x3xf32> {
  %e = tensor.empty() : tensor<2x3xf32>
  %0 = iree_linalg_ext.topk_v2 dimension(1) is_sorted ins(%a : tensor<2x?xf32>) outs(%e : tensor<2x3xf32>) {
  ^bb0(%x: f32, %y: f32):
    %c = arith.cmpf ogt, %x, %y : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}
// -----
func.func @sort(%keys: tensor<2x20xi32>, %values: tensor<2x20xf32>) -> (tensor<2x20xi32>, tensor<2x20xf32>) {
  %0:2 = iree_linalg_ext.sort dimension(1) ins(%keys, %values : tensor<2x20xi32>, tensor<2x20xf32>) outs(%keys, %values : tensor<2x20xi32>, tensor<2x20xf32>) {
  ^bb0(%a: i32, %b: i32, %c: f32, %d: f32):
    %before = arith.cmpi sle, %a, %b : i32
    iree_linalg_ext.yield %before : i1
  } -> tensor<2x20xi32>, tensor<2x20xf32>
  return %0#0, %0#1 : tensor<2x20xi32>, tensor<2x20xf32>
}
// -----
func.func @scans(%a: tensor<4x3xi32>, %start: tensor<3xi32>) -> (tensor<4x3xi32>, tensor<3xi32>, tensor<4x3xi32>, tensor<3xi32>) {
  %e = tensor.empty() : tensor<4x3xi32>
  %0:2 = iree_linalg_ext.scan dimension(0) inclusive(true) ins(%a : tensor<4x3xi32>) outs(%e, %start : tensor<4x3xi32>, tensor<3xi32>) {
  ^bb0(%x: i32, %y: i32):
    %s = arith.subi %x, %y : i32
    iree_linalg_ext.yield %s : i32
  } -> tensor<4x3xi32>, tensor<3xi32>
  %1:2 = iree_linalg_ext.scan dimension(0) inclusive(false) ins(%a : tensor<4x3xi32>) outs(%e, %start : tensor<4x3xi32>, tensor<3xi32>) {
  ^bb0(%x: i32, %y: i32):
    %s = arith.addi %x, %y : i32
    iree_linalg_ext.yield %s : i32
  } -> tensor<4x3xi32>, tensor<3xi32>
  return %0#0, %0#1, %1#0, %1#1 : tensor<4x3xi32>, tensor<3xi32>, tensor<4x3xi32>, tensor<3xi32>
}
// -----
func.func @scatters(%rows: tensor<3x2xi32>, %points: tensor<2xi32>, %into: tensor<4x2xi32>) -> tensor<4x2xi32> {
  %where = arith.constant dense<[3, 0, 3]> : tensor<3xi32>
  %0 = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false) ins(%rows, %where : tensor<3x2xi32>, tensor<3xi32>) outs(%into : tensor<4x2xi32>) {
  ^bb0(%new: i32, %old: i32):
    %s = arith.subi %old, %new : i32
    iree_linalg_ext.yield %s : i32
  } -> tensor<4x2xi32>
  %pairs = arith.constant dense<[[1, 2], [0, 1]]> : tensor<2x2xi32>
  %1 = iree_linalg_ext.scatter dimension_map = [1, 0] unique_indices(true) ins(%points, %pairs : tensor<2xi32>, tensor<2x2xi32>) outs(%0 : tensor<4x2xi32>) {
  ^bb0(%new: i32, %old: i32):
    iree_linalg_ext.yield %new : i32
  } -> tensor<4x2xi32>
  return %1 : tensor<4x2xi32>
}
// -----
func.func @gather(%a: tensor<4x3x2xf32>) -> tensor<2x2xf32> {
  %pairs = arith.constant dense<[[1, 3], [2, 0]]> : tensor<2x2xi32>
  %e = tensor.empty() : tensor<2x2xf32>
  %0 = iree_linalg_ext.gather dimension_map = [1, 0] ins(%a, %pairs : tensor<4x3x2xf32>, tensor<2x2xi32>) outs(%e : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
// -----
func.func @arg_compare(%a: tensor<2x9xf32>) -> (tensor<2xf32>, tensor<2xi32>) {
  %lowest = arith.constant dense<0xFF800000> : tensor<2xf32>
  %zeros = arith.constant dense<0> : tensor<2xi32>
  %0:2 = iree_linalg_ext.arg_compare dimension(1) ins(%a : tensor<2x9xf32>) outs(%lowest, %zeros : tensor<2xf32>, tensor<2xi32>) {
  ^bb0(%x: f32, %y: f32):
    %c = arith.cmpf ogt, %x, %y : f32
    iree_linalg_ext.yield %c : i1
  } -> tensor<2xf32>, tensor<2xi32>
  return %0#0, %0#1 : tensor<2xf32>, tensor<2xi32>
}
// -----
func.func @attention(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %v: tensor<2x5x6xf32>, %mask: tensor<2x3x5xf32>) -> tensor<2x3x6xf32> {
  %scale = arith.constant 0.5 : f32
  %e = tensor.empty() : tensor<2x3x6xf32>
  %0 = iree_linalg_ext.attention <indexing_maps = [
    affine_map<(b, m, d, t, n) -> (b, m, d)>, affine_map<(b, m, d, t, n) -> (b, t, d)>,
    affine_map<(b, m, d, t, n) -> (b, t, n)>, affine_map<(b, m, d, t, n) -> ()>,
    affine_map<(b, m, d, t, n) -> (b, m, t)>, affine_map<(b, m, d, t, n) -> (b, m, n)>]>
    ins(%q, %k, %v, %scale, %mask : tensor<2x3x4xf32>, tensor<2x5x4xf32>, tensor<2x5x6xf32>, f32, tensor<2x3x5xf32>) outs(%e : tensor<2x3x6xf32>) {
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  } -> tensor<2x3x6xf32>
  return %0 : tensor<2x3x6xf32>
}
