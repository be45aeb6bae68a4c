-- Keeps the same features as the default mapping. peer.py puts CLASSES and BOOKKEEPING in front.
-- A rule is a list of { key = Lua pattern, exact = key or nil, any = boolean, only = set, except = set }.

local features = osm2pgsql.define_table({
    name = 'features',
    ids = { type = 'any', type_column = 'osm_type', id_column = 'osm_id' },
    columns = {
        { column = 'class_key', type = 'text' },
        { column = 'subclass', type = 'text' },
        { column = 'name', type = 'text' },
        { column = 'tags', type = 'jsonb' },
        { column = 'geom', type = 'geometry', projection = 4326, not_null = true },
    },
})

local function is_bookkeeping(key)
    for _, pattern in ipairs(BOOKKEEPING) do
        if key:find(pattern) then return true end
    end
    return false
end

local function find(rule, tags, ignored)
    for _, test in ipairs(rule) do
        if test.exact then
            local value = tags[test.exact]
            if value and (test.any or test.only[value]) and not test.except[value] then return value end
        else
            for key, value in pairs(tags) do
                if key ~= ignored and key:find(test.key) and not is_bookkeeping(key) then return value end
            end
        end
    end
end

local function add(object, ignored, geometry_for)
    for _, class in ipairs(CLASSES) do
        local value = find(class.match, object.tags, ignored)
        if value then
            features:insert({
                class_key = class.name, subclass = value, name = object.tags.name, tags = object.tags,
                geom = geometry_for(class),
            })
            return
        end
    end
end

function osm2pgsql.process_node(object)
    add(object, nil, function() return object:as_point() end)
end

function osm2pgsql.process_way(object)
    add(object, nil, function(class)
        local said = object.tags.area
        local by_rule = class.area == true or (class.area and find(class.area, object.tags))
        if object.is_closed and said ~= 'no' and (said == 'yes' or by_rule) then return object:as_polygon() end
        return object:as_linestring()
    end)
end

function osm2pgsql.process_relation(object)
    local type = object.tags.type
    if type == 'multipolygon' or type == 'boundary' then
        add(object, 'type', function() return object:as_multipolygon() end)
    elseif type == 'route' or type == 'waterway' then
        add(object, 'type', function() return object:as_multilinestring() end)
    end
end
