-- Nodes and areas, each with the values that make it a point of interest.
SELECT feature_key, point, tags, name, names,
       CASE WHEN tags['amenity'] IN (
           'arts_centre', 'atm', 'bank', 'bar', 'bench', 'bicycle_rental', 'biergarten', 'cafe',
           'car_rental', 'car_sharing', 'car_wash', 'cinema', 'clinic', 'college', 'community_centre',
           'courthouse', 'dentist', 'doctors', 'drinking_water', 'embassy', 'fast_food', 'fire_station',
           'food_court', 'fountain', 'fuel', 'grave_yard', 'hospital', 'hunting_stand', 'library',
           'marketplace', 'nightclub', 'nursing_home', 'pharmacy', 'place_of_worship', 'police', 'post_box',
           'post_office', 'prison', 'pub', 'public_building', 'recycling', 'restaurant', 'school',
           'shelter', 'telephone', 'theatre', 'toilets', 'townhall', 'university', 'vending_machine',
           'veterinary', 'waste_basket'
       ) THEN tags['amenity'] END AS amenity,
       CASE WHEN tags['emergency'] IN ('defibrillator', 'fire_hydrant', 'phone') THEN tags['emergency'] END AS emergency,
       CASE WHEN tags['highway'] IN ('emergency_access_point') THEN tags['highway'] END AS highway,
       CASE WHEN tags['historic'] IN (
           'archaeological_site', 'battlefield', 'castle', 'fort', 'memorial', 'monument', 'ruins',
           'wayside_cross', 'wayside_shrine'
       ) THEN tags['historic'] END AS historic,
       CASE WHEN tags['leisure'] IN (
           'dog_park', 'golf_course', 'ice_rink', 'park', 'pitch', 'playground', 'sports_centre', 'stadium',
           'swimming_pool', 'water_park'
       ) THEN tags['leisure'] END AS leisure,
       CASE WHEN tags['man_made'] IN (
           'lighthouse', 'surveillance', 'tower', 'wastewater_plant', 'water_well', 'water_works',
           'watermill', 'windmill'
       ) THEN tags['man_made'] END AS man_made,
       CASE WHEN tags['office'] IN ('diplomatic') THEN tags['office'] END AS office,
       CASE WHEN tags['shop'] IN (
           'alcohol', 'bakery', 'beauty', 'beverages', 'bicycle', 'books', 'butcher', 'car', 'chemist',
           'clothes', 'computer', 'convenience', 'department_store', 'doityourself', 'dry_cleaning',
           'florist', 'furniture', 'garden_centre', 'general', 'gift', 'greengrocer', 'hairdresser',
           'hardware', 'jewelry', 'kiosk', 'laundry', 'mall', 'mobile_phone', 'newsagent', 'optician',
           'outdoor', 'shoes', 'sports', 'stationery', 'supermarket', 'toys', 'travel_agency', 'video'
       ) THEN tags['shop'] END AS shop,
       CASE WHEN tags['tourism'] IN (
           'artwork', 'alpine_hut', 'bed_and_breakfast', 'camp_site', 'caravan_site', 'chalet',
           'guest_house', 'hostel', 'hotel', 'information', 'motel', 'picnic_site', 'theme_park',
           'viewpoint', 'zoo'
       ) THEN tags['tourism'] END AS tourism,
       tags['addr:housename'] AS housename, tags['addr:housenumber'] AS housenumber,
       coalesce(amenity, emergency, highway, historic, leisure, man_made, office, shop, tourism) IS NOT NULL AS is_poi
FROM feature
WHERE is_point OR is_area
