-- Notes that a cache has deleted its generations since the void `voided`.
local function step(key, field, voided)
  if get(key, 'voided') ~= tonumber(voided) then return 0 end
  tick(key)
  redis.call('HSET', key, field, voided)
  return 1
end
